//! What this node is, found out by looking.

pub mod containerd;
pub mod cri_annotation;
pub mod crio;
mod daemon;
pub mod etcd;
mod etcd_trouble;
pub mod image_program;
pub mod kubeconfig;
pub mod kubelet;
pub mod kubelet_flags;
pub mod kubespray;
mod leader_leases;
mod memory_program;
pub mod restart;
pub mod runtime;
pub mod startup;
pub mod static_pods;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use memory_program::MemoryProgram;
use sealift_bundle::Bundle;
use sealift_manifests::{Error, NodeName, Platform, Result, Version, manifest::Binary};

use crate::{
    host::{Command, Host},
    kube::Kubectl,
    store,
};

pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

/// The facts about this node that an upgrade does not change.
#[derive(Clone)]
pub struct ThisNode {
    pub host: Host,
    /// The name of its Node, which need not be its hostname.
    pub name: NodeName,
    pub platform: Platform,
    pub is_control_plane: bool,
    /// Where each installed binary is. A worker may lack kubectl.
    pub binaries: BTreeMap<Binary, PathBuf>,
    /// The bundle's or the store's kubectl, for a node that has none.
    borrowed_kubectl: Option<Arc<MemoryProgram>>,
}

impl ThisNode {
    /// Looks at files and at the kubelet's unit. Asks no server and changes nothing.
    pub fn observe(host: &Host) -> Result<Self> {
        Self::look(host)?.with_kubectl(|_| {
            // Only root can look into the store, and others can do without a kubectl.
            let newest = store::versions_in(host, store::FOLDER).unwrap_or_default().pop();
            let path = newest
                .map(|version| store::path(version, Binary::Kubectl))
                .filter(|path| host.exists(path));
            path.map(|path| MemoryProgram::copy_of(&host.path(path))).transpose()
        })
    }

    fn with_kubectl(
        mut self,
        borrow: impl FnOnce(Platform) -> Result<Option<MemoryProgram>>,
    ) -> Result<Self> {
        if !self.binaries.contains_key(&Binary::Kubectl) {
            self.borrowed_kubectl = borrow(self.platform)?.map(Arc::new);
        }
        Ok(self)
    }

    fn look(host: &Host) -> Result<Self> {
        let platform = Platform::host()
            .ok_or_else(|| Error::refused("Kubernetes has no nodes of this platform"))?;
        let name = kubeconfig::node_name(host)?;
        let mut binaries =
            BTreeMap::from([(Binary::Kubelet, host.resolve(&kubelet::Unit::read(host)?.program))]);
        for binary in [Binary::Kubeadm, Binary::Kubectl] {
            binaries.extend(host.find_program(binary.name()).map(|path| (binary, path)));
        }
        let is_control_plane = static_pods::is_control_plane(host)?;
        Ok(Self {
            host: host.clone(),
            name,
            platform,
            is_control_plane,
            binaries,
            borrowed_kubectl: None,
        })
    }

    /// Like [`Self::observe`], and refuses a bundle that was not built for this node's platform,
    /// or a delta whose base is not at hand.
    pub fn for_bundle(host: &Host, bundle: &Bundle) -> Result<Self> {
        let manifest = bundle.manifest();
        if let Some(platform) =
            Platform::host().filter(|platform| !manifest.installers.contains_key(platform))
        {
            return Err(crate::plan::wrong_platform(manifest, "this node", &platform.to_string()));
        }
        let node = Self::look(host)?;
        store::blobs::require(&node, bundle)?;
        let lacks_kubectl = !node.binaries.contains_key(&Binary::Kubectl);
        // A delta may leave out the hops that this node has passed.
        let since = lacks_kubectl.then(|| node.installed_kubelet().ok()).flatten();
        let mut hops = manifest.hops.iter().map(|hop| hop.version);
        let next = hops.find(|hop| Some(*hop) >= since).unwrap_or(manifest.target());
        node.with_kubectl(|platform| {
            MemoryProgram::load(bundle, platform, next, Binary::Kubectl).map(Some)
        })
    }

    /// Where `binary` is, or where it would go: beside the kubelet.
    pub fn path_of(&self, binary: Binary) -> PathBuf {
        self.binaries
            .get(&binary)
            .cloned()
            .unwrap_or_else(|| self.binaries[&Binary::Kubelet].with_file_name(binary.name()))
    }

    /// An installed binary, with no arguments yet.
    pub fn command(&self, binary: Binary) -> Command {
        Command::new(self.host.path(self.path_of(binary)))
    }

    /// The version of the kubelet's binary, which the running kubelet may not have yet.
    pub fn installed_kubelet(&self) -> Result<Version> {
        let command = self.command(Binary::Kubelet).arg("--version");
        let printed = self.host.run(&command)?;
        printed.split_whitespace().find_map(Version::from_reported).ok_or_else(|| {
            Error::failed(format!("`{command}` printed no version: {printed:?}"))
                .hint("check that this file is the kubelet")
        })
    }

    pub fn installed_kubeadm(&self) -> Result<Version> {
        let command = self.command(Binary::Kubeadm).args(["version", "--output=short"]);
        let printed = self.host.run(&command)?;
        Version::from_reported(printed.trim())
            .ok_or_else(|| Error::failed(format!("`{command}` printed no version: {printed:?}")))
    }

    fn kubectl(&self, kubeconfig: &str) -> Kubectl {
        let installed = self.host.path(self.path_of(Binary::Kubectl));
        let program: &Path =
            self.borrowed_kubectl.as_ref().map_or(&installed, |borrowed| borrowed.path());
        Kubectl::new(&self.host, program, kubeconfig)
    }

    /// The API with the kubelet's credentials: this Node, its pods, and kubeadm's ConfigMaps.
    pub fn kubelet_api(&self) -> Kubectl {
        self.kubectl(KUBELET_KUBECONFIG)
    }

    /// The API with the administrator's credentials, which only a control plane has.
    pub fn admin_api(&self) -> Result<Kubectl> {
        match (self.is_control_plane, self.host.exists(ADMIN_KUBECONFIG)) {
            (true, true) => Ok(self.kubectl(ADMIN_KUBECONFIG)),
            (true, false) => Err(Error::refused(format!(
                "{ADMIN_KUBECONFIG} is missing, and kubeadm needs it"
            ))
            .hint(
                "copy it from another control plane, or run `kubeadm init phase kubeconfig admin`",
            )),
            (false, _) => Err(Error::refused(format!(
                "{} is a worker, and cannot see the whole cluster",
                self.name
            ))
            .hint("run this command on a control plane")),
        }
    }
}

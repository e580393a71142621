//! What kubeadm would write on this node, asked of kubeadm itself.
//!
//! Only `kubeadm init phase … --dry-run` is run. It asks no server, and writes into a private folder
//! in memory, which is removed.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use sealift_manifests::{
    Error, IoContext, Result, Version,
    manifest::{Binary, Component},
    text, yaml,
};
use serde_json::{Value, json};

use crate::{
    host::{Command, Host},
    job::Job,
    node::{MemoryProgram, ThisNode, kubelet, static_pods},
};

/// Reads a YAML file of the node as Kubernetes does. It may hold secrets.
pub fn read(host: &Host, path: impl AsRef<Path>) -> Result<Option<Value>> {
    let parse = |bytes: Vec<u8>| {
        let documents =
            yaml::documents(&bytes).map_err(|error| error.about(path.as_ref().display()))?;
        Ok(documents.into_iter().next().unwrap_or_default())
    };
    host.read_if_exists(&path)?.map(parse).transpose()
}

/// What the kubelet goes by.
pub fn used_kubelet_config(host: &Host) -> Result<Value> {
    read(host, kubelet::config_path(host)).map(Option::unwrap_or_default)
}

/// What kubeadm has written for it.
pub fn current_kubelet_config(host: &Host) -> Result<Value> {
    read(host, kubelet::CONFIG).map(Option::unwrap_or_default)
}

/// The `apiVersion` of the configuration that the kubeadm of `version` takes.
pub fn api_version(version: Version) -> &'static str {
    if version < Version::new(1, 31, 0) {
        "kubeadm.k8s.io/v1beta3"
    } else {
        "kubeadm.k8s.io/v1beta4"
    }
}

/// Why kubeadm failed. The lines after the first may quote a patch, and a patch may hold secrets.
pub fn cause(stderr: &str) -> &str {
    let is_log = |line: &str| line.get(1..5).is_some_and(|date| date.parse::<u16>().is_ok());
    stderr.lines().find(|line| !is_log(line)).unwrap_or_default()
}

#[derive(Clone)]
pub struct Kubeadm<'a> {
    pub node: &'a ThisNode,
    version: Version,
    /// Without it, the installed one runs.
    program: Option<Arc<MemoryProgram>>,
    patches: Option<PathBuf>,
}

impl<'a> Kubeadm<'a> {
    /// The kubeadm of a hop.
    pub fn of_bundle(job: &'a Job<'a>, version: Version) -> Result<Self> {
        let program = MemoryProgram::load(job.bundle, job.node.platform, version, Binary::Kubeadm)?;
        Ok(Self { node: &job.node, version, program: Some(program.into()), patches: None })
    }

    /// The node's own kubeadm.
    pub fn installed(node: &'a ThisNode, version: Version) -> Self {
        Self { node, version, program: None, patches: None }
    }

    /// `folder` is a real path.
    pub fn with_patches(&self, folder: Option<&Path>) -> Self {
        Self { patches: folder.map(Into::into), ..self.clone() }
    }

    /// The manifests for the `ClusterConfiguration` in `cluster`. External etcd has none.
    pub fn manifests(&self, cluster: &Value) -> Result<BTreeMap<Component, Value>> {
        let endpoint = static_pods::local_endpoint(&self.node.host)?;
        let scratch = Scratch(self.node.host.scratch()?);
        for phase in [["control-plane", "all"], ["etcd", "local"]] {
            self.run(&scratch, &phase, &endpoint, cluster.clone(), None)?;
        }
        let mut manifests = BTreeMap::new();
        for component in static_pods::ALL {
            let written = scratch.read(&format!("{component}.yaml"))?;
            manifests.extend(written.map(|manifest| (component, manifest)));
        }
        Ok(manifests)
    }

    /// The kubelet's configuration, given the one that all nodes share.
    pub fn kubelet_config(&self, shared: &Value) -> Result<Value> {
        let scratch = Scratch(self.node.host.scratch()?);
        // A worker has a CA without its key, for which kubeadm would demand every certificate.
        let cluster = json!({
            "apiVersion": api_version(self.version),
            "kind": "ClusterConfiguration",
            "certificatesDir": scratch.0.path(),
        });
        // An address reserved for documentation. It is validated, and used for nothing.
        let endpoint = json!({"advertiseAddress": "192.0.2.1"});
        self.run(&scratch, &["kubelet-start"], &endpoint, cluster, Some(shared))?;
        let written = scratch.read("config.yaml")?;
        written.ok_or_else(|| Error::failed("a dry run of kubeadm wrote no kubelet configuration"))
    }

    fn run(
        &self,
        scratch: &Scratch,
        phase: &[&str],
        endpoint: &Value,
        mut cluster: Value,
        kubelet: Option<&Value>,
    ) -> Result<()> {
        let node = self.node;
        let init = json!({
            "apiVersion": cluster["apiVersion"],
            "kind": "InitConfiguration",
            "localAPIEndpoint": endpoint,
            // Given a socket, kubeadm looks for none.
            "nodeRegistration": {"name": node.name, "criSocket": "unix:///nonexistent"},
            "patches": self.patches.as_ref().map(|folder| json!({"directory": folder})),
        });
        // Anything but a full version would send kubeadm to the internet.
        if let Some(cluster) = cluster.as_object_mut() {
            cluster.insert("kubernetesVersion".into(), json!(self.version));
        }
        let documents = [&init, &cluster].into_iter().chain(kubelet);
        let config = scratch.0.path().join("input");
        let yaml: String = documents.map(|document| format!("---\n{document}\n")).collect();
        fs::write(&config, yaml).at("write", &config)?;

        let command = match &self.program {
            Some(program) => Command::new(program.path()),
            None => node.command(Binary::Kubeadm),
        };
        let command = (command.args(["init", "phase"]).args(phase))
            .args(["--dry-run", &format!("--config={}", config.display())])
            .env("KUBEADM_INIT_DRYRUN_DIR", scratch.0.path().display());
        let finished = node.host.system.run(&command, None)?;
        if finished.succeeded() {
            return Ok(());
        }
        let said = cause(&finished.stderr);
        Err(Error::refused(format!("a dry run of kubeadm {} failed: {said}", self.version))
            .hint("correct what it names in kubeadm-config, kubelet-config, the configuration or --patches"))
    }
}

struct Scratch(tempfile::TempDir);

impl Scratch {
    /// Some releases of kubeadm write into a folder of their own below the given one.
    fn read(&self, name: &str) -> Result<Option<Value>> {
        let top = self.0.path();
        let below = fs::read_dir(top).at("read", top)?.flatten().map(|entry| entry.path());
        let mut paths = below.chain([top.to_owned()]).map(|folder| folder.join(name));
        let Some(path) = paths.find(|path| path.is_file()) else { return Ok(None) };
        text::from_secret_yaml(&fs::read(&path).at("read", &path)?).map(Some)
    }
}

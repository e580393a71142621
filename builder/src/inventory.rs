//! A cluster's inventory on disk.

use std::path::{Path, PathBuf};

use sealift_bundle::input::read_small;
use sealift_manifests::component::Component;
use sealift_manifests::inventory::Inventory;
use sealift_manifests::lock::Lock;
use sealift_manifests::spec::Spec;
use sealift_manifests::{Error, ErrorKind, Manifest, Result, etcd, inventory, lock};

/// An inventory, and where it was read from.
pub struct InventoryFile {
    /// The file.
    pub path: PathBuf,
    /// What it says.
    pub inventory: Inventory,
}

impl InventoryFile {
    /// Reads the inventory at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let inventory =
            Inventory::parse(&read_small(path, inventory::MAX_SIZE)?).map_err(|error| {
                error
                    .about(path.display())
                    .or_hint("write it again with `sealift-node inventory` on a control-plane node")
            })?;
        Ok(Self { path: path.to_owned(), inventory })
    }

    /// Fails, with every cause, unless the bundle would serve this cluster.
    pub fn check(&self, spec: &Spec, manifest: &Manifest) -> Result<()> {
        let path = self.path.display();
        let mut causes =
            self.inventory.unserved_by(manifest).map_err(|error| error.about(&path))?;
        if !spec.packages.declines_kubernetes {
            let otherwise = "set `packages.kubernetes: false` to replace the binaries in place";
            causes.extend(self.inventory.unserved_systems(manifest, otherwise));
        }
        if causes.is_empty() {
            return Ok(());
        }
        Err(Error::usage(format!(
            "the bundle would not serve the cluster of {path}:\n  {}",
            causes.join("\n  ")
        ))
        .hint("correct the spec; or, if the cluster has changed, write the inventory again"))
    }
}

/// What preflight will say of etcd on site, as far as it can be known here. It is an error for a
/// cluster that is known to need a bridge, unless the spec declines one. Otherwise it is a warning.
pub fn check_etcd(
    file: Option<&InventoryFile>,
    spec: &Spec,
    lock: &Lock,
    manifest: &Manifest,
) -> Result<Option<String>> {
    let Some(InventoryFile { path, inventory }) = file else {
        let is_carried = |series| lock.etcd_bridges.get(series).is_some_and(Option::is_some);
        let wanted = lock::bridges_to_find(spec, &lock.hops);
        let lacking = wanted.iter().find(|(series, _)| !is_carried(*series));
        return Ok(lacking.map(|(_, &least)| {
            format!(
                "preflight will refuse a stacked etcd that is older than {least}; {}",
                etcd::how_to_bridge(least)
            )
        }));
    };
    let hops = Vec::from_iter(manifest.hops.iter().filter(|hop| hop.version > inventory.floor()));
    let members = inventory.etcd.map(|etcd| (etcd, etcd));
    let bridge = |_, next| Some(manifest.etcd_bridge_to(next)?.1);
    let step = etcd::unsafe_step(members, &inventory.kubeadm, &hops, bridge).ok().flatten();
    match step.filter(|_| inventory.kubeadm.runs(Component::Etcd)) {
        Some(step) if spec.etcd_bridges.as_ref().is_some_and(|named| named.is_empty()) => Ok(Some(
            format!("{step}, so preflight will refuse it; leave out `kubernetes.etcdBridges`"),
        )),
        Some(step) => Err(step.about(path.display()).with_kind(ErrorKind::Usage)),
        None => Ok(None),
    }
}

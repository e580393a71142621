//! A cluster's inventory on disk.

use std::path::{Path, PathBuf};

use sealift_bundle::cli::read_small;
use sealift_manifests::inventory::{self, Inventory};
use sealift_manifests::spec::Spec;
use sealift_manifests::{Error, Manifest, Result};
use sealift_manifests::{gates, manifest::Component};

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
                    .or_hint("write it again with `sealift-node inventory` on a control plane")
            })?;
        Ok(Self { path: path.to_owned(), inventory })
    }

    /// Fails, with every cause, unless the bundle would serve this cluster.
    pub fn check(&self, spec: &Spec, manifest: &Manifest) -> Result<()> {
        let path = self.path.display();
        let mut causes =
            self.inventory.unserved_by(manifest).map_err(|error| error.about(&path))?;
        if !spec.packages.declines_kubernetes {
            causes.extend(self.inventory.unserved_systems(manifest));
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

/// What preflight will say of etcd on site, as far as it can be known here. It is no error, since
/// the operator may accept it there.
pub fn etcd_warning(file: Option<&InventoryFile>, manifest: &Manifest) -> Option<String> {
    let inventory = file.map(|file| &file.inventory);
    let config = inventory.map(|inventory| inventory.kubeadm.clone()).unwrap_or_default();
    let hops: Vec<_> = manifest
        .hops
        .iter()
        .filter(|hop| inventory.is_none_or(|known| hop.version > known.floor()))
        .collect();
    let members = inventory.and_then(|inventory| inventory.etcd).map(|etcd| (etcd, etcd));
    let step = gates::unsafe_etcd_step(members, &config, &hops)
        .ok()?
        .filter(|_| config.runs(Component::Etcd))?;
    Some(format!(
        "{step}. Preflight will refuse that without `--skip-check etcd-version`: {}",
        step.hint.as_deref()?
    ))
}

//! Tidying up once a node has reached the bundle's target and the cluster is healthy.
//!
//! What stays: the target's binaries, packages, blobs and pins, the backup and snapshot of the last hop, and
//! the packages and pins of what that backup would run, and the pins of addons that may come back. All else is removed or unpinned.

use sealift_manifests::Result;

use crate::{
    addons,
    backup::{self, Backup},
    images,
    job::Job,
    journal::{Applied, Journal},
    node::runtime::Runtime,
    packages::{self, Packaging, saved::SavedPackage},
    store,
};

/// Removes nothing on a node whose kubelet has been left behind: it still needs all that it staged.
pub fn run(job: &Job) -> Result<()> {
    let (node, host, manifest, target) =
        (&job.node, &job.node.host, job.bundle.manifest(), job.target());
    crate::admission::begin(host, job.bundle)?;
    let kubelet = node.installed_kubelet()?;
    // Not sooner, since it could take the room that preflight found for backups.
    store::blobs::keep(node, job.bundle, kubelet)?;
    if kubelet != target {
        return Ok(());
    }
    let backups = Backup::all(host)?;
    // All that were taken since the last kubelet ran are one step back.
    let kept: Vec<_> = backups
        .iter()
        .filter(|backup| backups.last().is_some_and(|last| last.kubelet == backup.kubelet))
        .collect();

    let config = host.wait_until("the API server", job.options.health_timeout, || {
        node.kubelet_api().cluster_configuration()
    })?;
    let (runtime, owner) = (Runtime::find(host)?, images::owner(manifest));
    let present = runtime.images()?;
    let supplied = images::needed(manifest, &config, node.is_control_plane, target)?.supplied;
    let mut needed = addons::pins::keep(host, manifest, &supplied)?;
    needed.extend(supplied.into_keys());
    needed.extend(runtime.sandbox_image());
    if let Some(last) = kept.last() {
        needed.extend(last.images.iter().cloned());
        needed.extend(images::replaced_addons(
            &config,
            store::hop(job.bundle, target)?,
            present.keys(),
        )?);
    }
    let spent = (present.into_iter())
        .filter(|(name, record)| record.owner.as_ref() == Some(&owner) && !needed.contains(name));
    runtime.unpin(&Vec::from_iter(spent.map(|(name, _)| name)))?;
    store::prune(host, target)?;
    store::blobs::prune(host, manifest)?;
    if let Some(packaging) = Packaging::of(job)? {
        let saved = kept.iter().flat_map(|backup| &backup.packages).map(SavedPackage::path);
        let staged = packaging.to_stage().map(|package| packaging.path_of(package));
        packages::store::prune(host, &saved.chain(staged).collect())?;
    }
    for hop in backup::hops(host)?
        .into_iter()
        .filter(|hop| kept.first().is_some_and(|oldest| *hop < oldest.hop))
    {
        backup::remove(host, hop)?;
    }
    let applied = Applied {
        name: manifest.name.clone(),
        version: manifest.version.clone(),
        digest: job.bundle.digest(),
    };
    Journal::update(host, |journal| journal.applied = Some(applied))
}

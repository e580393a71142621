//! Staging: binaries and packages into the store, images into the runtime. Nothing restarts.

use std::{collections::BTreeSet, path::Path};

use sealift_bundle::{oci, parallel};
use sealift_manifests::{Digest, ImageRef, Result, Version, manifest::Binary, text};
use serde::Serialize;

use crate::{images, job::Job, node::containerd::Containerd, packages::Packaging, record, store};

/// Lists images that were new to the node and are not yet known to be on its disk.
const IMPORTING: &str = "/var/lib/sealift/importing.json";

/// What staging did.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Staged {
    pub hops: Vec<Version>,
    /// How many were put into the store.
    pub binaries: usize,
    /// Likewise.
    pub packages: usize,
    /// Names that were imported or pinned.
    pub images: Vec<ImageRef>,
}

impl Staged {
    pub fn changed(&self) -> bool {
        self.binaries + self.packages > 0 || !self.images.is_empty()
    }
}

/// Stages every hop that this node has not passed, and skips what is there already.
pub fn run(job: &Job) -> Result<Staged> {
    let (node, manifest) = (&job.node, job.bundle.manifest());
    let config = node.host.wait_until("the API server", job.options.health_timeout, || {
        node.kubelet_api().cluster_configuration()
    })?;
    let since = node.installed_kubelet()?.min(config.version()?);
    let hops: Vec<Version> =
        manifest.hops.iter().map(|hop| hop.version).filter(|hop| *hop >= since).collect();
    let needed = images::needed(manifest, &config, node.is_control_plane, since)?;
    let runtime = Containerd::find(&node.host)?;

    let binaries: Vec<_> =
        hops.iter().flat_map(|hop| Binary::ALL.map(|binary| (*hop, binary))).collect();
    let staged = parallel::map(&binaries, node.host.system.threads(), |(hop, binary)| {
        store::stage(node, job.bundle, *hop, *binary)
    });
    let binaries = staged.into_iter().map(|new| new.map(usize::from)).sum::<Result<usize>>()?;
    let packages = Packaging::of(job)?.map_or(Ok(0), |packaging| packaging.stage())?;

    let named = needed.supplied.into_iter().map(|(name, source)| oci::NamedImage { name, source });
    let images = stage_images(job, &runtime, named.collect()).map_err(|error| {
        error.or_hint(format!(
            "check the free space in {} and containerd's log, then run the same command again",
            runtime.root().display()
        ))
    })?;
    Ok(Staged { hops, binaries, packages, images })
}

fn stage_images(
    job: &Job,
    runtime: &Containerd,
    mut wanted: Vec<oci::NamedImage>,
) -> Result<Vec<ImageRef>> {
    let (host, manifest) = (&job.node.host, job.bundle.manifest());
    // After a power cut, containerd takes half-written layers for whole. They must go first.
    if let Some(list) = host.read_if_exists(IMPORTING)? {
        serde_json::from_slice::<Vec<Digest>>(&list)
            .unwrap_or_default()
            .into_iter()
            .try_for_each(|digest| runtime.remove(digest))?;
        host.remove(IMPORTING)?;
    }

    let present = runtime.images()?;
    let digest = |image: &oci::NamedImage| manifest.images[&image.source].digest;
    wanted.retain(|image| {
        present
            .get(&image.name)
            .is_none_or(|record| record.digest != digest(image) || !record.pinned)
    });
    if wanted.is_empty() {
        return Ok(Vec::new());
    }

    let held = runtime.blobs()?;
    let blobs = wanted
        .iter()
        .flat_map(|image| &manifest.images[&image.source].platforms[&job.node.platform]);
    let blobs: BTreeSet<Digest> = blobs.filter(|blob| !held.contains(blob)).copied().collect();
    let sources: BTreeSet<_> = wanted.iter().map(|image| &image.source).collect();
    let size = text::size(blobs.iter().map(|blob| manifest.blobs[blob].size).sum());
    host.say(format!("importing {} ({size})", text::count(sources.len(), "image")));

    // An image that the node has, or whose name it has, may be in use and is never taken away.
    let known: BTreeSet<Digest> = present.values().map(|record| record.digest).collect();
    let replacing: BTreeSet<Digest> =
        wanted.iter().filter(|image| present.contains_key(&image.name)).map(digest).collect();
    let new: BTreeSet<Digest> = wanted
        .iter()
        .map(digest)
        .filter(|new| !known.contains(new) && !replacing.contains(new))
        .collect();
    record::write(host, IMPORTING, &new)?;
    runtime.import(
        job.node.platform,
        Box::new(|to| {
            oci::write_archive(job.bundle, &wanted, &blobs, to, Path::new("the input of ctr"))
        }),
    )?;
    // containerd does not sync the layers that it unpacks.
    host.sync_filesystem(runtime.root())?;
    host.remove(IMPORTING)?;

    let owner = images::owner(manifest);
    let pinned = parallel::map(&wanted, host.system.threads(), |image| {
        runtime.pin(&image.name, &owner).map(|()| image.name.clone())
    });
    pinned.into_iter().collect()
}

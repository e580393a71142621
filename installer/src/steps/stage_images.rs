//! Images into the runtime, whole and pinned, whenever the power is cut.

use std::{collections::BTreeSet, path::Path};

use sealift_bundle::{Bundle, oci};
use sealift_manifests::{Digest, ImageRef, Platform, Result, text};

use crate::{host::Host, images, node::runtime::Runtime, record};

/// Lists images that were new to the node and are not yet known to be on its disk.
const IMPORTING: &str = "/var/lib/sealift/importing.json";

/// Returns the names that were imported or pinned.
pub fn run(
    host: &Host,
    bundle: &Bundle,
    platform: Platform,
    runtime: &Runtime,
    wanted: Vec<oci::NamedImage>,
) -> Result<Vec<ImageRef>> {
    stage(host, bundle, platform, runtime, wanted).map_err(|error| {
        error.or_hint(format!(
            "check the free space in {} and {}'s log, then run the same command again",
            runtime.root().display(),
            runtime.name()
        ))
    })
}

fn stage(
    host: &Host,
    bundle: &Bundle,
    platform: Platform,
    runtime: &Runtime,
    mut wanted: Vec<oci::NamedImage>,
) -> Result<Vec<ImageRef>> {
    let manifest = bundle.manifest();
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
    let blobs =
        wanted.iter().flat_map(|image| &manifest.images[&image.source].platforms[&platform]);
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
        platform,
        Box::new(|to| {
            oci::write_archive(bundle, &wanted, &blobs, to, Path::new("the input of ctr"))
        }),
    )?;
    // containerd does not sync the layers that it unpacks.
    host.sync_filesystem(runtime.root())?;
    host.remove(IMPORTING)?;

    let names = Vec::from_iter(wanted.into_iter().map(|image| image.name));
    runtime.pin(&names, &images::owner(manifest))?;
    Ok(names)
}

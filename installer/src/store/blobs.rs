//! The blobs in the node's store: those of a compact bundle, decoded once, and those that the next
//! delta will leave out. A runtime may discard its layers, so it cannot be counted on for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use sealift_bundle::{Bundle, KEPT};
use sealift_manifests::{
    Digest, Manifest, Result, Version,
    delta::Audience,
    manifest::{Binary, Encoding},
    packages::Package,
    text,
};

use crate::{host::Host, images, node::ThisNode, packages, preflight::eviction_reserve};

/// Blobs can hold an addon's secrets.
const MODE: u32 = 0o600;
/// Keeping is a favour to a later day, and leaves this much for today's backups.
const MAX_SPARE: u64 = 4 << 30;

pub fn folder(manifest: &Manifest) -> PathBuf {
    Path::new(KEPT).join(format!("of-{}", images::owner(manifest)))
}

fn needs(node: &ThisNode, manifest: &Manifest, since: Version) -> BTreeSet<Digest> {
    let (platform, is_control_plane) = (node.platform, node.is_control_plane);
    manifest.needs(Audience { platform, is_control_plane, since })
}

/// Refuses a delta if this node cannot make all that it will need.
pub fn require(node: &ThisNode, bundle: &Bundle) -> Result<()> {
    match bundle.manifest().base {
        Some(_) => bundle.require(needs(node, bundle.manifest(), node.installed_kubelet()?)),
        None => Ok(()),
    }
}

/// The compact blobs that this node needs and has not decoded, but for binaries, largest first.
pub fn to_decode(node: &ThisNode, bundle: &Bundle, since: Version) -> Vec<Digest> {
    let (manifest, staged) = (bundle.manifest(), binaries(node, bundle.manifest()));
    let mut blobs = Vec::from_iter(needs(node, manifest, since).into_iter().filter(|digest| {
        matches!(manifest.blobs[digest].encoding, Encoding::Compact(_))
            && !staged.contains_key(digest)
            && bundle.kept(*digest).is_none()
    }));
    blobs.sort_by_key(|digest| std::cmp::Reverse(manifest.blobs[digest].size));
    blobs
}

pub fn write(host: &Host, bundle: &Bundle, digest: Digest) -> Result<()> {
    let path = folder(bundle.manifest()).join(digest.hex());
    host.write_with(&path, MODE, |to| bundle.copy_blob(digest, to, &path))
}

fn binaries(node: &ThisNode, manifest: &Manifest) -> BTreeMap<Digest, PathBuf> {
    let all = manifest.hops.iter().flat_map(|hop| Binary::ALL.map(|binary| (hop, binary)));
    all.map(|(hop, binary)| {
        (hop.binaries[&node.platform][&binary], super::path(hop.version, binary))
    })
    .collect()
}

/// Keeps all that this node needs of `bundle`, which it has staged. A blob that lies on the same
/// filesystem already, also in the runtime's `content`, gets a second name and takes no room.
pub fn keep(
    node: &ThisNode,
    bundle: &Bundle,
    since: Version,
    content: Option<&Path>,
) -> Result<()> {
    let (host, manifest) = (&node.host, bundle.manifest());
    let folder = folder(manifest);
    let mut staged = binaries(node, manifest);
    for set in manifest.packages.iter().filter(|set| set.platform == node.platform) {
        let path = |it: &Package| packages::store::path(set.format, &it.name, &it.version);
        let here = set.packages.iter().map(|it| (it.digest, path(it)));
        staged.extend(here.filter(|(_, path)| host.exists(path)));
    }

    let size = |digest: &Digest| manifest.blobs[digest].size;
    let has_size =
        |path: &Path, digest| fs::metadata(path).is_ok_and(|it| it.len() == size(&digest));
    let (mut to_copy, mut has_linked) = (Vec::new(), false);
    for digest in needs(node, manifest, since) {
        let path = folder.join(digest.hex());
        // A delta has just hashed what is here. Hashing it for a plain bundle would only cost time.
        let is_intact = || manifest.base.is_none() || bundle.kept(digest).is_some();
        if has_size(&host.path(&path), digest) && is_intact() {
            continue;
        }
        let twins = staged.get(&digest).cloned().into_iter();
        let twins = twins.chain(content.map(|content| content.join(digest.hex())));
        let mut twins = twins.filter(|twin| has_size(&host.path(twin), digest));
        match twins.any(|twin| host.hard_link(&twin, &path).is_ok()) {
            true => has_linked = true,
            false => to_copy.push(digest),
        }
    }
    if has_linked {
        host.sync(&folder)?;
    }

    let bytes: u64 = to_copy.iter().map(size).sum();
    let has_room = || {
        host.system.filesystem(&host.path(super::FOLDER)).is_ok_and(|disk| {
            disk.free >= bytes + eviction_reserve(host, disk.size) + MAX_SPARE.min(disk.size / 20)
        })
    };
    if to_copy.is_empty() || has_room() {
        return to_copy.into_iter().try_for_each(|digest| write(host, bundle, digest));
    }
    host.say(format!(
        "{} has no room to keep {} for the next delta: keep the file of {} on site, as its base",
        super::FOLDER,
        text::size(bytes),
        bundle.title()
    ));
    Ok(())
}

/// Removes the blobs of earlier bundles of this name, and of the hops before `since`.
pub fn prune(node: &ThisNode, manifest: &Manifest, since: Version) -> Result<()> {
    let (folder, needed) = (folder(manifest), needs(node, manifest, since));
    let needed = BTreeSet::from_iter(needed.iter().map(|digest| folder.join(digest.hex())));
    let files = node.host.list(&folder)?;
    files.iter().filter(|file| !needed.contains(*file)).try_for_each(|file| node.host.remove(file))
}

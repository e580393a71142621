//! Unpacks a bundle for other tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use sealift_manifests::{Error, Result, addon::Content};

use crate::{Bundle, durable, layout, oci, parallel};

/// Writes `DIR/bin/vX.Y.Z/ARCH/NAME`, every image into the OCI layout `DIR/images`, the repositories
/// `DIR/packages/SYSTEM/ARCH`, each file as `DIR/files/ARCH/DESTINATION`, each addon into
/// `DIR/addons/NAME/VERSION`, `DIR/bin/helm/ARCH/helm` and `DIR/sbom.cdx.json`.
pub fn extract(bundle: &Bundle, dir: &Path) -> Result<()> {
    let manifest = bundle.manifest();
    let images = dir.join("images");
    let mut files = BTreeMap::new();
    for hop in &manifest.hops {
        for (platform, binaries) in &hop.binaries {
            for (binary, digest) in binaries {
                files.insert(
                    dir.join(format!("bin/{}/{}/{binary}", hop.version, platform.arch())),
                    (*digest, 0o755),
                );
            }
        }
    }
    for digest in manifest.images.values().flat_map(|image| image.platforms.values().flatten()) {
        files.insert(images.join(layout::blob(*digest)), (*digest, 0o644));
    }
    for set in &manifest.packages {
        let folder = dir.join("packages").join(&set.system).join(set.platform.arch());
        files.extend(set.files().map(|(path, digest)| (folder.join(path), (digest, 0o644))));
    }
    for platform in manifest.platforms() {
        for file in manifest.files.iter().filter(|file| file.is_for(platform)) {
            let path = dir.join(format!("files/{}{}", platform.arch(), file.destination));
            // Setuid is meant for the nodes, and not for whoever unpacks a bundle.
            files.insert(path, (file.digest, file.mode & 0o777));
        }
    }
    for addon in &manifest.addons {
        let parts = match addon.content {
            Content::Objects(objects) => vec![("objects.json", Some(objects))],
            Content::Chart { archive, values, kustomization } => vec![
                ("chart.tgz", Some(archive)),
                ("values.json", Some(values)),
                ("kustomization.json", kustomization),
            ],
        };
        let folder = dir.join("addons").join(&addon.name).join(&addon.version);
        // They may hold secrets.
        files.extend(
            parts.iter().filter_map(|(name, blob)| Some((folder.join(name), ((*blob)?, 0o600)))),
        );
    }
    for (platform, digest) in &manifest.helm {
        files.insert(dir.join(format!("bin/helm/{}/helm", platform.arch())), (*digest, 0o755));
    }
    files.extend(manifest.sbom.map(|digest| (dir.join("sbom.cdx.json"), (digest, 0o644))));
    refuse_links(dir, files.keys())?;
    bundle.require_all()?;
    let written =
        parallel::map(&Vec::from_iter(files), parallel::cores(), |(path, (digest, mode))| {
            durable::write_with(path, *mode, |to| bundle.copy_blob(*digest, to, path))
        });
    written.into_iter().collect::<Result<()>>()?;

    let named = manifest
        .images
        .keys()
        .map(|name| oci::NamedImage { name: name.clone(), source: name.clone() });
    durable::write(&images.join(oci::MARKER.0), 0o644, oci::MARKER.1)?;
    durable::write(&images.join(oci::INDEX), 0o644, oci::index(bundle, &named.collect::<Vec<_>>()))
}

/// A link in the place of a folder would lead out of `dir`. One in the place of a file is replaced.
fn refuse_links<'a>(dir: &Path, files: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let folders = files.flat_map(|file| file.ancestors().skip(1).take_while(|up| *up != dir));
    match BTreeSet::from_iter(folders).into_iter().find(|folder| folder.is_symlink()) {
        Some(link) => Err(Error::refused(format!(
            "{} is a link, and nothing is extracted through one",
            link.display()
        ))
        .hint("remove the link, or name an empty folder")),
        None => Ok(()),
    }
}

//! Unpacks a bundle for other tools.

use std::{collections::BTreeMap, path::Path};

use sealift_manifests::Result;

use crate::{Bundle, durable, layout, oci, parallel};

/// Writes `DIR/bin/vX.Y.Z/ARCH/NAME`, and every image into the OCI layout `DIR/images`.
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

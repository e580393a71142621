//! Writes a bundle. The same manifest and keys give the same bytes.

use std::{io::Read, path::Path};

use sealift_manifests::{Digest, Error, IoContext, Manifest, Result, limits};
use sealift_signing::SigningKey;

use crate::{
    archive::TarWriter,
    durable, layout,
    stream::{Fault, copy_checked},
};

/// Writes the bundle that `manifest` describes to `path`, atomically, signed by `key`.
///
/// `open` gives the stored bytes that have a digest: an installer, or a blob in its encoding.
/// They are checked as they are copied.
pub fn write<R: Read>(
    path: &Path,
    manifest: &Manifest,
    key: &SigningKey,
    mut open: impl FnMut(Digest) -> Result<R>,
) -> Result<()> {
    manifest.validate()?;
    let bytes = manifest.to_bytes();
    limits::check_text(&bytes)?;
    let sums = layout::sums(manifest, Digest::of(&bytes));

    durable::write_with(path, 0o644, |to| {
        let mut tar = TarWriter { to, label: path };
        tar.add(layout::MANIFEST, &bytes)?;
        tar.add(
            &format!("{}{}.sig", layout::SIGNATURES, key.public().id()),
            key.sign(&bytes).to_pem().as_bytes(),
        )?;
        tar.add(layout::SUMS, sums.as_bytes())?;
        tar.add(layout::SUMS_SIGNATURE, key.sign(sums.as_bytes()).to_pem().as_bytes())?;
        for (name, stored) in layout::payload(manifest) {
            let mode = if name.starts_with("bin/") { 0o755 } else { 0o644 };
            tar.add_with(&name, stored.size, mode, |to| {
                match copy_checked(open(stored.digest)?, to, stored) {
                    Ok(()) => Ok(()),
                    Err(Fault::Read(cause)) => Err(cause).at("read the source of", &name),
                    Err(Fault::Write(cause)) => Err(cause).at("write", path),
                    Err(Fault::Mismatch(found)) => Err(Error::failed(format!(
                        "the source of {name} changed: it is now {}",
                        found.digest
                    ))
                    .hint("run the same command again")),
                }
            })?;
        }
        tar.finish()
    })
}

//! Guards against losing a file of the user's that sealift is about to replace. No copy is ever
//! removed or overwritten.

use std::path::{Path, PathBuf};

use sealift_manifests::Result;

use crate::Host;

pub const DIRECTORY: &str = "/var/lib/sealift/replaced";

/// Copies the file at `path`, if there is one, and returns where the copy is. The first content
/// that a path had keeps its plain name; later ones get the start of their digest as a suffix.
pub fn keep(host: &Host, path: &Path) -> Result<Option<PathBuf>> {
    let Some(content) = host.digest(path) else { return Ok(None) };
    let plain = Path::new(DIRECTORY).join(path.strip_prefix("/").unwrap_or(path));
    let copy = match host.digest(&plain) {
        Some(kept) if kept != content => plain.with_added_extension(&content.hex()[..12]),
        _ => plain,
    };
    if !host.exists(&copy) {
        host.copy(path, &copy)?;
        host.say(format!("keeping a copy of {} as {}", path.display(), copy.display()));
    }
    Ok(Some(copy))
}

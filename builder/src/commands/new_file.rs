//! Writes a file that must not replace another.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sealift_bundle::durable;
use sealift_manifests::{Error, IoContext, Result};

/// Creates `path`, with `mode` from its first byte on.
pub fn create(path: &Path, mode: u32, content: impl AsRef<[u8]>) -> Result<()> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        durable::create_dir(folder)?;
    }
    let mut file = match OpenOptions::new().write(true).create_new(true).mode(mode).open(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::refused(format!("{} exists already", path.display()))
                .hint("choose another name, or move that file away first"));
        }
        opened => opened.at("create", path)?,
    };
    file.write_all(content.as_ref()).and_then(|()| file.sync_all()).at("write", path).inspect_err(
        |_| {
            let _ = fs::remove_file(path);
        },
    )
}

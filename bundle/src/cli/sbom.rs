//! The `sbom` command.

use std::{
    io::{self, Write},
    path::Path,
};

use sealift_manifests::{Error, Result};

use crate::Bundle;

/// Writes the very bytes that were signed.
pub fn print(bundle: &Bundle) -> Result<()> {
    let digest = bundle.manifest().sbom.ok_or_else(|| {
        Error::failed(format!(
            "{} has no SBOM: an earlier sealift built it",
            bundle.path().display()
        ))
        .hint("build it again from its lock, or list its content with `inspect`")
    })?;
    bundle.copy_blob(digest, &mut Stdout, Path::new("the output"))
}

struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write(bytes) {
            // The reader has seen enough, as with `| head`.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(bytes.len()),
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

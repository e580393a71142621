//! What both programs' command lines share: `verify`, `inspect`, `extract`, and how results are shown.

mod bases;
pub mod child;
mod commands;
pub mod docker_login;
mod output;
mod results;
mod review;
mod sbom;
mod trust;

use std::{fs::File, io::Read, path::Path};

pub use bases::BaseArgs;
pub use commands::BundleCommand;
pub use output::{Failure, Output};
pub use results::results;
use sealift_manifests::{Error, ErrorKind, IoContext, Result, text};
pub use trust::TrustArgs;

/// Reads the whole of a file that the user named, refusing one over `limit` bytes.
pub fn read_small(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.at("read", path).map_err(|error| error.with_kind(ErrorKind::Usage))? as u64 > limit {
        let message = format!(
            "{} is over the limit of {} for this kind of file",
            path.display(),
            text::size(limit)
        );
        return Err(Error::usage(message).hint("check that this is the file you meant"));
    }
    Ok(bytes)
}

//! Guards against an output that takes the place of something that must stay.

use std::path::{Path, PathBuf};

use sealift_manifests::{Error, Result};

/// The bundle takes its place by a rename, which would destroy a device or one of the build's own inputs.
pub fn check<'a>(out: &Path, mut inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let Ok(real) = out.canonicalize() else { return Ok(()) };
    let cause = if !real.is_file() {
        "is not a regular file"
    } else if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
        "is an input of this build"
    } else {
        return Ok(());
    };
    Err(Error::usage(format!("cannot write the bundle to {}, which {cause}", out.display()))
        .hint("give -o a file name, such as bundle.tar"))
}

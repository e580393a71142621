//! The spec's files and extra packages. A rollback leaves them in place.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sealift_manifests::{Result, packages::File};

use crate::{job::Job, journal::Journal, packages::Packaging};

/// Keeps what was at a file's destination, under the same path.
const REPLACED: &str = "/var/lib/sealift/replaced";

pub fn run(job: &Job) -> Result<()> {
    let (host, manifest) = (&job.node.host, job.bundle.manifest());
    if let Some(packaging) = Packaging::of(job)? {
        packaging.install(&packaging.wanted_extras())?;
    }
    for (file, path) in owed_files(job) {
        if host.digest(&path).is_some_and(|present| present != file.digest) {
            host.copy(&path, &Path::new(REPLACED).join(path.strip_prefix("/").unwrap_or(&path)))?;
        }
        host.say(format!("installing {}", path.display()));
        host.write_with(&path, file.mode, |to| job.bundle.copy_blob(file.digest, to, &path))?;
    }
    Journal::update(host, |journal| journal.progress.extras = manifest.extras())
}

/// The files that this node lacks or has otherwise, each with its destination. A link is followed.
pub fn owed_files<'a>(job: &'a Job) -> impl Iterator<Item = (&'a File, PathBuf)> {
    let host = &job.node.host;
    let files = job.bundle.manifest().files.iter().filter(|file| file.is_for(job.node.platform));
    files.map(|file| (file, host.resolve(Path::new(&file.destination)))).filter(|(file, path)| {
        let mode = host.path(path).metadata().map(|found| found.permissions().mode() & 0o7777);
        mode.ok() != Some(file.mode) || host.digest(path) != Some(file.digest)
    })
}

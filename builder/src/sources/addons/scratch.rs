//! Where Helm and kustomize get their input and leave their output.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sealift_manifests::{IoContext, Result};
use tempfile::TempDir;

/// A private folder, since values and objects can hold secrets. It goes when it is dropped.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("sealift-").permissions(private).tempdir();
        made.at("create a folder in", env::temp_dir()).map(Self)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, content).at("write", &path).map(|()| path)
    }
}

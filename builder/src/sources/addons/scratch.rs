//! Where Helm and kustomize get their input. Guards against values and objects, which can hold
//! secrets, being readable by other users or outlasting the run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sealift_bundle::scratch;
use sealift_manifests::{Error, IoContext, Result};
use tempfile::TempDir;

/// A private directory. It goes when it is dropped, or when a signal ends this process.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Result<Self> {
        let parent = env::temp_dir();
        let made = scratch::directory_in(&parent).at("create a directory in", &parent);
        made.map(Self).map_err(other_tmpdir)
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, content).at("write", &path).map_err(other_tmpdir).map(|()| path)
    }

    /// Fails if the filesystem is full, since a file that a program wrote there may then be cut off.
    pub fn check_room(&self) -> Result<()> {
        self.write("room", &[0; 4096]).map(drop)
    }
}

fn other_tmpdir(error: Error) -> Error {
    error.hint("free space there, or set TMPDIR to another directory that you may write to")
}

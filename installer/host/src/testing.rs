//! A machine for the tests of this and other crates.

use std::{fs, path::Path, sync::Arc};

use crate::{Host, RealSystem};

/// A node's files, in a temporary directory.
pub struct Machine {
    pub host: Host,
    _root: tempfile::TempDir,
}

impl Machine {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { host: Host::new(root.path(), Arc::new(RealSystem::default())), _root: root }
    }

    pub fn write(&self, path: impl AsRef<Path>, content: &str) {
        let path = self.host.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

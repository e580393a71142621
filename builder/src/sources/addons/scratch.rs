//! Where Helm and kustomize get their input. Guards against values and objects, which can hold
//! secrets, being readable by other users or outlasting the run.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sealift_manifests::{Error, IoContext, Result};
use tempfile::TempDir;

/// A private directory. It goes when it is dropped, or when a signal ends this process.
pub struct Scratch {
    directory: TempDir,
    _cleaner: Option<Cleaner>,
}

/// A shell that removes a directory at the end of its input, which comes however this process ends.
struct Cleaner(Child);

impl Scratch {
    pub fn new() -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let made = tempfile::Builder::new().prefix("sealift-").permissions(private).tempdir();
        let directory = made.at("create a directory in", env::temp_dir()).map_err(other_tmpdir)?;
        Ok(Self { _cleaner: Cleaner::start(directory.path()), directory })
    }

    pub fn root(&self) -> &Path {
        self.directory.path()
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

impl Cleaner {
    /// In a process group of its own, so that Ctrl-C does not reach it.
    fn start(directory: &Path) -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"read -r _; command -p rm -rf -- "$0""#]).arg(directory).env_clear();
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        shell.process_group(0).spawn().ok().map(Self)
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

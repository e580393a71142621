//! The keys that a machine trusts: one `.pub` file each, in `/etc/sealift/trusted`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use sealift_manifests::{IoContext, Result};
use sealift_signing::{MAX_KEY_SIZE, PublicKey};

use crate::{cli::read_small, durable};

/// The trust store of the machine whose root folder was given.
pub struct TrustStore {
    folder: PathBuf,
}

/// Reads a `.pub` file.
pub fn read_public_key(path: &Path) -> Result<PublicKey> {
    PublicKey::parse(&read_small(path, MAX_KEY_SIZE)?).map_err(|error| error.about(path.display()))
}

impl TrustStore {
    /// The store under `root`, which need not exist yet.
    pub fn under(root: &Path) -> Self {
        Self { folder: root.join("etc/sealift/trusted") }
    }

    /// Every key, with its file. Files may have any name that ends in `.pub`.
    fn files(&self) -> Result<Vec<(PathBuf, PublicKey)>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries
                .and_then(Iterator::collect::<io::Result<Vec<_>>>)
                .at("read", &self.folder)?,
        };
        let is_key = |name: &str| name.ends_with(".pub") && !name.starts_with('.');
        let mut paths: Vec<_> = entries
            .iter()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_key))
            .map(|e| e.path())
            .collect();
        paths.sort();
        paths.into_iter().map(|path| read_public_key(&path).map(|key| (path, key))).collect()
    }

    /// Every trusted key.
    pub fn keys(&self) -> Result<Vec<PublicKey>> {
        Ok(self.files()?.into_iter().map(|(_, key)| key).collect())
    }

    /// Trusts `key`. Returns whether it is new.
    pub fn add(&self, key: &PublicKey) -> Result<bool> {
        let new = !self.keys()?.contains(key);
        if new {
            durable::write(
                &self.folder.join(format!("{}.pub", key.id())),
                0o644,
                key.to_openssh(),
            )?;
        }
        Ok(new)
    }

    /// Stops trusting `key`.
    pub fn remove(&self, key: &PublicKey) -> Result<()> {
        self.files()?
            .iter()
            .filter(|(_, held)| held == key)
            .try_for_each(|(path, _)| durable::remove(path))
    }
}

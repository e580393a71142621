//! A binary of the bundle, made runnable without touching a disk, which may be full or `noexec`.

use std::{
    fs::File,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use rustix::fs::{MemfdFlags, memfd_create};
use sealift_bundle::Bundle;
use sealift_manifests::{IoContext, Platform, Result, Version, manifest::Binary};

/// A verified program in memory. Its path works for as long as this value lives.
pub struct MemoryProgram {
    _memory: File,
    path: PathBuf,
}

impl MemoryProgram {
    pub fn load(
        bundle: &Bundle,
        platform: Platform,
        version: Version,
        binary: Binary,
    ) -> Result<Self> {
        let label = PathBuf::from(format!("{binary} {version} in memory"));
        let digest = crate::store::hop(bundle, version)?.binaries[&platform][&binary];
        let memory = memfd_create(binary.name(), MemfdFlags::CLOEXEC).map_err(Into::into);
        let mut memory = File::from(memory.at("hold", &label)?);
        bundle.copy_blob(digest, &mut memory, &label)?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), memory.as_raw_fd()).into();
        Ok(Self { _memory: memory, path })
    }

    /// A real path, not one under the host's root.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

//! The container runtime that this node's kubelet uses, whichever it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    path::{Path, PathBuf},
    time::Duration,
};

use sealift_manifests::{Digest, ImageRef, Platform, Result, manifest::Component, text};
use serde::Deserialize;

use super::{containerd::Containerd, kubelet};
use crate::host::{Feed, Host};

const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";

/// An image that the runtime knows under one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ImageRecord {
    pub digest: Digest,
    pub pinned: bool,
    /// Set if sealift pinned it.
    pub owner: Option<String>,
}

/// What sealift asks of a runtime.
pub trait Driver: Sync {
    fn name(&self) -> &'static str;
    /// The folder of its images.
    fn root(&self) -> &Path;
    fn sandbox_image(&self) -> Option<ImageRef>;
    fn images(&self) -> Result<BTreeMap<ImageRef, ImageRecord>>;
    /// The blobs that an import may leave out.
    fn blobs(&self) -> Result<BTreeSet<Digest>>;
    /// Imports and unpacks the OCI archive that `archive` writes.
    fn import(&self, platform: Platform, archive: Feed) -> Result<()>;
    /// Removes an image under all its names, with the layers that nothing else uses.
    fn remove(&self, digest: Digest) -> Result<()>;
    /// Keeps the kubelet's garbage collector away from `images`.
    fn pin(&self, images: &[ImageRef], owner: &str) -> Result<()>;
    /// Each image stays until the kubelet needs its space and no pod uses it.
    fn unpin(&self, images: &[ImageRef]) -> Result<()>;
    /// The ids of the containers that have not ended.
    fn running_containers(&self) -> Result<BTreeSet<String>>;
    /// Kills the containers of these static pods. Returns how many were running.
    fn kill_system_containers(&self, components: &[Component]) -> Result<usize>;
    /// Runs a program of an image on the node's network, with `paths` of the node mounted in place.
    fn run_once(
        &self,
        image: &ImageRef,
        paths: &[&Path],
        argv: &[String],
        timeout: Duration,
    ) -> Result<String>;
}

/// A runtime that has answered. It has the methods of [`Driver`].
pub enum Runtime {
    Containerd(Containerd),
}

impl Runtime {
    /// The one at the kubelet's CRI socket.
    pub fn find(host: &Host) -> Result<Self> {
        Containerd::at(host, cri_socket(host)?).map(Self::Containerd)
    }
}

impl Deref for Runtime {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Containerd(containerd) => containerd,
        }
    }
}

/// A flag overrides the kubelet's configuration file.
pub fn cri_socket(host: &Host) -> Result<PathBuf> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        container_runtime_endpoint: Option<String>,
    }
    let unit = kubelet::Unit::read(host)?;
    let config = host.read_if_exists(unit.flag("config").unwrap_or(kubelet::CONFIG))?;
    let configured = config.and_then(|bytes| {
        text::from_secret_yaml::<Config>(&bytes).ok()?.container_runtime_endpoint
    });
    let endpoint = unit
        .flag("container-runtime-endpoint")
        .or(configured.as_deref())
        .filter(|given| !given.is_empty());
    Ok(endpoint.unwrap_or(DEFAULT_SOCKET).trim_start_matches("unix://").into())
}

//! Staging: binaries and packages into the store, images into the runtime. Nothing restarts.

use schemars::JsonSchema;
use sealift_bundle::{oci, parallel};
use sealift_manifests::{Digest, ImageRef, Result, Version, manifest::Binary};
use serde::Serialize;

use super::stage_images;
use crate::{images, job::Job, node::runtime::Runtime, packages::Packaging, store};

/// What staging did.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Staged {
    pub hops: Vec<Version>,
    /// How many were put into the store.
    pub binaries: usize,
    /// Likewise.
    pub packages: usize,
    /// Names that were imported or pinned.
    pub images: Vec<ImageRef>,
    /// Whether the trust store adopted a key rotation.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rotated: bool,
}

impl Staged {
    pub fn changed(&self) -> bool {
        self.binaries + self.packages > 0 || !self.images.is_empty() || self.rotated
    }
}

/// What goes into the store side by side.
enum Item {
    Blob(Digest),
    Binary(Version, Binary),
}

/// Stages every hop that this node has not passed, and skips what is there already.
pub fn run(job: &Job) -> Result<Staged> {
    let (node, manifest) = (&job.node, job.bundle.manifest());
    let ask = || node.kubelet_api().cluster_configuration();
    let (config, (kubelet, runtime)) = parallel::both(
        node.host.system.threads(),
        || node.host.wait_until("the API server", job.options.health_timeout, ask),
        || (node.installed_kubelet(), Runtime::find(&node.host)),
    );
    let (config, kubelet, runtime) = (config?, kubelet?, runtime?);
    let since = kubelet.min(config.version()?);
    let hops: Vec<Version> =
        manifest.hops.iter().map(|hop| hop.version).filter(|hop| *hop >= since).collect();
    let needed = images::needed(manifest, &config, node.is_control_plane, since)?;
    runtime.check_tools(false)?;
    let rotated = crate::admission::adopt_rotations(&node.host, job.bundle)?;

    let blobs = store::blobs::to_decode(node, job.bundle, since).into_iter().map(Item::Blob);
    let binaries = hops.iter().flat_map(|hop| Binary::ALL.map(|binary| Item::Binary(*hop, binary)));
    let items = Vec::from_iter(blobs.chain(binaries));
    let staged = parallel::map(&items, node.host.system.threads(), |item| match *item {
        Item::Blob(digest) => store::blobs::write(&node.host, job.bundle, digest).map(|()| false),
        Item::Binary(hop, binary) => store::stage(node, job.bundle, hop, binary),
    });
    let binaries = staged.into_iter().map(|new| new.map(usize::from)).sum::<Result<usize>>()?;
    let packages = Packaging::of(job)?.map_or(Ok(0), |packaging| packaging.stage())?;

    let named = needed.supplied.into_iter().map(|(name, source)| oci::NamedImage { name, source });
    let images =
        stage_images::run(&node.host, job.bundle, node.platform, &runtime, named.collect())?;
    Ok(Staged { hops, binaries, packages, images, rotated })
}

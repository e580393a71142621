//! What the tests of this and other crates share.

pub mod content;
mod members;
mod rng;
mod sample;
mod shrunk;
mod tree;

pub use members::Members;
pub use rng::Rng;
pub use sample::{Sample, binary, image, key};
pub use tree::tree;

/// What `inspect` makes of a valid manifest, with no bundle around it.
pub fn describe(manifest: &sealift_manifests::Manifest) -> (String, crate::review::Review) {
    let summary = crate::Summary::new(manifest, sealift_manifests::Digest::of(""), 0, &[]);
    (format!("{summary:#}"), crate::review::Review::new(summary, manifest, None))
}

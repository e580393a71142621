//! What the tests of this and other crates share.

mod members;
mod rng;
mod sample;
mod tree;

pub use members::Members;
pub use rng::Rng;
pub use sample::{Sample, binary, image, key};
pub use tree::tree;

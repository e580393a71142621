//! A bundle, from node to node. The client sends the bundle's digest and an offset, and gets the
//! rest of the file. There is no way to name any other file.

mod fetch;
mod offer;
pub mod tls;

pub use fetch::{Fetch, Source, copy_of, drop_copies};
pub use offer::Offer;
use sealift_manifests::Digest;

const REQUEST_SIZE: usize = 64 + 8;
/// The first byte of the answer, if the content follows.
const GRANTED: u8 = 0;
const BUSY: u8 = 1;
const NOT_OFFERED: u8 = 2;

fn request(bundle: Digest, offset: u64) -> Vec<u8> {
    [bundle.hex().as_bytes(), &offset.to_be_bytes()].concat()
}

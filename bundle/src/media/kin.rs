//! Guards against a repair that takes everything from a copy of another build, and so puts that
//! build in the place of the one that was damaged.

use sealift_manifests::{Digest, Error, Result};

use super::{Volume, geometry::BLOCK, survey::is_blank};
use crate::{
    archive::{header_at, span},
    layout,
};

/// Refuses a `result`, whose manifest has `digest`, that `file` shows no sign of having been.
pub fn check(file: &Volume, result: &Volume, digest: Digest) -> Result<()> {
    if small(file, layout::MANIFEST).is_some_and(|manifest| Digest::of(manifest) == digest) {
        return Ok(());
    }
    // Damage changes a few digits of a digest, or leaves none. Another build changes nearly all.
    let is_another = named_manifest(file).is_some_and(|named| {
        named.hex().bytes().zip(digest.hex().bytes()).filter(|(a, b)| a != b).count() > 32
    });
    let is_shared = |offset: u64| {
        let [mut own, mut theirs] = [[0; BLOCK as usize]; 2];
        let read =
            file.read_exact_at(&mut own, offset).and(result.read_exact_at(&mut theirs, offset));
        read.is_ok() && own == theirs && !is_blank(&own)
    };
    if !is_another && (0..result.size()).step_by(BLOCK as usize).any(is_shared) {
        return Ok(());
    }
    Err(Error::untrusted("it does not seem to be of the same build as the other copies")
        .hint("give copies of one build; if they are, name the least damaged one first"))
}

/// The manifest's digest, as the last line of `SHA256SUMS` has it.
fn named_manifest(file: &Volume) -> Option<Digest> {
    let sums = String::from_utf8(small(file, layout::SUMS)?).ok()?;
    Digest::from_hex(sums.lines().last()?.split_once(' ')?.0).ok()
}

/// A member before the payload, if the headers up to it are sound.
fn small(file: &Volume, wanted: &str) -> Option<Vec<u8>> {
    let mut offset = 0;
    for _ in 0..3 + sealift_signing::MAX_SIGNATURES {
        let (name, member) = header_at(file, offset).ok()??;
        if name == wanted && member.size <= layout::MAX_MANIFEST_SIZE {
            let mut bytes = vec![0; member.size as usize];
            return file.read_exact_at(&mut bytes, member.range().start).ok().map(|()| bytes);
        }
        offset = offset.checked_add(span(member.size))?;
    }
    None
}

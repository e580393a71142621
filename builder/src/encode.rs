//! Compresses a cache entry for the bundle, and keeps the result so that the next build only copies.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use sealift_bundle::{cli::read_small, durable};
use sealift_manifests::manifest::{Blob, Encoding, Stored};
use sealift_manifests::{Digest, IoContext, Result};
use zstd::zstd_safe;

use crate::cache::{self, Cache};

const LEVEL: i32 = 3;
const MAX_FRAME_HEADER: u64 = 18;

/// The zstd form of the content with `digest`. `fetch` brings that content into the cache if it is needed.
pub fn zstd(cache: &Cache, digest: Digest, fetch: impl FnOnce() -> Result<Stored>) -> Result<Blob> {
    // Other versions and levels give other bytes, and a warm cache must give those of a cold one.
    let note = cache.note(&format!("zstd-{}-level-{LEVEL}", zstd_safe::version_string()), digest);
    if let Some(blob) = recall(cache, &note, digest) {
        return Ok(blob);
    }
    let size = fetch()?.size;
    let claim = cache.claim(Digest::of(format!("zstd of {digest}")), || {})?;
    let path = cache.path(digest);
    let content = File::open(&path).at("read", &path)?;
    let stored = compress(content, size, &claim.scratch).at("write", &claim.scratch)?;
    cache.commit(&claim, stored)?;
    durable::write(&note, 0o644, format!("{digest} {}", stored.digest))?;
    Ok(Blob { size, encoding: Encoding::Zstd, stored })
}

/// The size comes from the frame, which is hashed, and not from the note, which is not.
fn recall(cache: &Cache, note: &Path, digest: Digest) -> Option<Blob> {
    let note = String::from_utf8(read_small(note, 256).ok()?).ok()?;
    let stored = cache.get(note.strip_prefix(&format!("{digest} "))?.parse().ok()?)?;
    let mut header = Vec::new();
    File::open(cache.path(stored.digest))
        .ok()?
        .take(MAX_FRAME_HEADER)
        .read_to_end(&mut header)
        .ok()?;
    let size = zstd_safe::get_frame_content_size(&header).ok()??;
    Some(Blob { size, encoding: Encoding::Zstd, stored })
}

fn compress(content: File, size: u64, to: &Path) -> io::Result<Stored> {
    let mut encoder = zstd::Encoder::new(File::create(to)?, LEVEL)?;
    encoder.set_pledged_src_size(Some(size))?;
    io::copy(&mut BufReader::with_capacity(128 << 10, content), &mut encoder)?;
    encoder.finish()?;
    cache::measure(to)
}

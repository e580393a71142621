//! The list of crates that an installer carries, as `installer/build.rs` writes it.

use sealift_manifests::Digest;

const START: &[u8] = b"\0sealift-crates 1\n";

pub struct Crate {
    pub name: String,
    pub version: String,
    /// Of its archive on crates.io. sealift's own crates and Rust's library have none.
    pub digest: Option<Digest>,
    /// An SPDX expression, or empty.
    pub license: String,
}

/// `None` if the executable has no such list.
pub fn of(executable: &[u8]) -> Option<Vec<Crate>> {
    let start = executable.windows(START.len()).position(|bytes| bytes == START)?;
    let list = executable[start + START.len()..].split(|&byte| byte == 0).next()?;
    let parse = |line: &str| {
        let [name, version, checksum, license] = line.split('|').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Crate {
            name: name.into(),
            version: version.into(),
            digest: Digest::from_hex(checksum).ok(),
            // Cargo's older way to say OR.
            license: license.replace(" / ", "/").replace('/', " OR "),
        })
    };
    str::from_utf8(list).ok()?.lines().map(parse).collect()
}

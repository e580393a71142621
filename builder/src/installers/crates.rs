//! The list of crates that an installer carries, as `installer/build.rs` writes it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use sealift_manifests::Digest;

const START: &[u8] = b"\0sealift-crates 1\n";
/// How much of an executable is in memory at once, and more than the list can have.
const WINDOW: u64 = 1 << 20;

#[derive(Clone)]
pub struct Crate {
    pub name: String,
    pub version: String,
    /// Of its archive on crates.io. sealift's own crates and Rust's library have none.
    pub digest: Option<Digest>,
    /// An SPDX expression, or empty.
    pub license: String,
}

/// `None` if the executable has no such list.
pub fn of(executable: &File) -> io::Result<Option<Vec<Crate>>> {
    let Some(start) = find(executable, START)? else { return Ok(None) };
    Ok(parse(&window(executable, start + START.len() as u64)?))
}

/// Where `mark` first stands in the executable.
pub fn find(executable: &File, mark: &[u8]) -> io::Result<Option<u64>> {
    let mut start = 0;
    loop {
        let bytes = window(executable, start)?;
        match memchr::memmem::find(&bytes, mark) {
            Some(at) => return Ok(Some(start + at as u64)),
            None if (bytes.len() as u64) < WINDOW => return Ok(None),
            None => start += WINDOW - mark.len() as u64,
        }
    }
}

fn window(mut file: &File, start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(WINDOW).read_to_end(&mut bytes).map(|_| bytes)
}

fn parse(from_its_start: &[u8]) -> Option<Vec<Crate>> {
    let list = from_its_start.split(|&byte| byte == 0).next()?;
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

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn the_list_is_found_across_the_edge_of_a_window() {
        for start in [0, WINDOW - START.len() as u64, WINDOW - 5, WINDOW, 2 * WINDOW - 30] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(&[START, b"a|1||MIT\n\0more"].concat(), start).unwrap();
            let names = Vec::from_iter(of(&file).unwrap().unwrap().into_iter().map(|it| it.name));
            assert_eq!(names, ["a"]);
            assert_eq!(find(&file, b"absent").unwrap(), None);
        }
    }
}

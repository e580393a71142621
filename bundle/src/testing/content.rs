//! Seeded content that compresses as programs and layers do.

use std::io::Write;

use super::Rng;

/// Stretches of noise, of text, of one byte, of tables, and of what came before.
pub fn mixed(rng: &mut Rng, size: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < size {
        let longest = [8, 300, 5000, 90_000][rng.below(4)];
        let length = 1 + rng.below(longest);
        match rng.below(5) {
            0 => bytes.extend((0..length).map(|_| rng.below(256) as u8)),
            1 => bytes.extend((0..length).map(|_| b"etaoin shr"[rng.below(10)])),
            2 => bytes.resize(bytes.len() + length, rng.below(2) as u8),
            3 => bytes.extend((0..length as u32 / 4).flat_map(|row| (row * 24).to_le_bytes())),
            _ => {
                let reach = [100, 33_000, usize::MAX][rng.below(3)].min(bytes.len());
                let from = bytes.len() - rng.below(reach + 1);
                bytes.extend_from_within(from..bytes.len().min(from + length));
            }
        }
    }
    bytes.truncate(size);
    bytes
}

/// Noise with an address every 32 bytes. Each `build` of one `program` has other addresses, and a
/// new stretch that shifts the rest.
pub fn program(program: u64, build: u32, size: usize) -> Vec<u8> {
    let (mut rng, mut bytes) = (Rng::new(program), Vec::new());
    for row in 0..size / 32 {
        if row == size / 64 {
            bytes.extend(format!("build {build}").repeat(build as usize % 7).bytes());
        }
        bytes.extend((0..28).map(|_| rng.below(256) as u8));
        bytes.extend((rng.below(1 << 16) as u32 + build * 4112).to_le_bytes());
    }
    bytes
}

/// With stretches changed, moved, added and taken out.
pub fn edited(rng: &mut Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.below(30) {
        let at = rng.below(bytes.len() + 1);
        let end = bytes.len().min(at + rng.below(20_000));
        match rng.below(4) {
            0 => drop(bytes.drain(at..end)),
            1 => drop(bytes.splice(at..at, mixed(rng, end - at))),
            2 => bytes[at..].rotate_left(end - at),
            _ => bytes[at..end].iter_mut().step_by(1 + rng.below(40)).for_each(|byte| *byte ^= 5),
        }
    }
    bytes
}

/// As a relative of zlib writes it.
pub fn gzip(plain: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    encoder.write_all(plain).and_then(|()| encoder.finish()).unwrap()
}

//! Decompresses whatever a stream's first bytes say that it is, in bounded memory.

use std::io::{self, BufReader, Cursor, Read};

/// What an xz decoder needs beside its dictionary, and to spare.
const XZ_OVERHEAD_KIB: u32 = 1 << 10;

/// How much of its output a stream may make its decoder keep, as a power of two.
#[derive(Clone, Copy)]
pub enum Window {
    /// 8 MiB, as with `xz -6` and `zstd -19`. A node decodes eight such streams at once.
    Small = 23,
    /// 128 MiB: twice that of `xz -9`, and as much as zstd allows by default.
    Large = 27,
}

/// Reads gzip, xz, zstd or plain bytes. Content longer than `limit` is an error.
pub fn decompress<'a>(
    mut from: impl Read + 'a,
    window: Window,
    limit: u64,
) -> io::Result<impl Read + 'a> {
    let mut magic = Vec::new();
    (&mut from).take(6).read_to_end(&mut magic)?;
    let from = BufReader::with_capacity(64 << 10, Cursor::new(magic.clone()).chain(from));
    let content: Box<dyn Read> = match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            let memory = (1 << (window as u32 - 10)) + XZ_OVERHEAD_KIB;
            Box::new(lzma_rust2::XzReader::new_mem_limit(from, true, memory))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(from)?;
            decoder.window_log_max(window as u32)?;
            Box::new(decoder)
        }
        [b'B', b'Z', b'h', _, 0x31, 0x41] => return Err(unsupported("bzip2")),
        [b'P', b'K', 3, 4, ..] => return Err(unsupported("zip")),
        _ => Box::new(from),
    };
    Ok(Capped { content, left: limit, limit })
}

fn unsupported(kind: &str) -> io::Error {
    io::Error::other(format!("it is {kind}, and only gzip, xz and zstd are read"))
}

struct Capped<R> {
    content: R,
    left: u64,
    limit: u64,
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let read = self.content.read(to)?;
        self.left = self.left.checked_sub(read as u64).ok_or_else(|| {
            let limit = sealift_manifests::text::size(self.limit);
            io::Error::other(format!("decompressed, it is over the limit of {limit}"))
        })?;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_ends_at_the_limit_or_is_an_error() {
        let packed = zstd::encode_all(&[0; 4096][..], 1).unwrap();
        let read =
            |limit| io::copy(&mut decompress(&packed[..], Window::Small, limit)?, &mut io::sink());
        assert_eq!(read(4096).unwrap(), 4096);
        assert!(read(4095).unwrap_err().to_string().contains("over the limit"));
    }
}

//! zstd blobs. Guards against one that holds more than the manifest says, or that makes its
//! decoder keep much.

use std::io::{self, BufRead, BufReader, Read};

use crate::compression::Window;

const MAX_HEADER: u64 = 18;
const MAX_BUFFER: u64 = 128 << 10;

/// Reads `stored`, which has about `size` bytes. A small blob gets no large buffer to clear.
pub fn decoder(stored: impl Read, size: u64) -> io::Result<impl Read> {
    buffered(BufReader::with_capacity(size.clamp(MAX_HEADER, MAX_BUFFER) as usize, stored))
}

fn buffered(stored: impl BufRead) -> io::Result<impl Read> {
    let mut decoder = zstd::Decoder::with_buffer(stored)?;
    decoder.window_log_max(Window::Small as u32)?;
    Ok(decoder)
}

/// Checks that the frame that `open` reads is one of `size` bytes. The builder's frames declare
/// their size, so only other frames are decoded here. A false declaration shows on use.
pub fn check<R: Read>(open: impl Fn() -> R, size: u64) -> io::Result<()> {
    let mut header = Vec::new();
    open().take(MAX_HEADER).read_to_end(&mut header)?;
    let found = match zstd::zstd_safe::get_frame_content_size(&header) {
        Ok(Some(declared)) => declared,
        _ => io::copy(&mut decoder(open(), MAX_BUFFER)?.take(size + 1), &mut io::sink())?,
    };
    if found != size {
        let way = if found > size { "more" } else { "less" };
        let cause = format!("it decompresses to {way} than the {size} bytes in the manifest");
        return Err(io::Error::other(cause));
    }
    // The decoder judges the window as soon as it has the header.
    match buffered(&header[..])?.read(&mut [0]) {
        Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(cause),
        _ => Ok(()),
    }
}

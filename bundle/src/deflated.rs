//! Finds the deflate stream of a gzip file, or of a deb or rpm whose payload is gzip.
//!
//! A blob's *plain bytes* are what that stream holds, or the blob itself if it has none. Patches
//! refer to them, so this rule is part of the stored format.

use std::io::{self, Cursor, Read};

use sealift_codec::deflate;

use crate::{packed, rpm};

/// Gives the bytes before the stream, if there is one, and the rest of `content`.
pub fn split<'a>(mut content: impl Read + 'a) -> io::Result<(Option<Vec<u8>>, impl Read + 'a)> {
    let mut start = Vec::new();
    (&mut content).take(deflate::MAX_AROUND as u64).read_to_end(&mut start)?;
    let (mut of_deb, mut of_rpm) = (&start[..], &start[..]);
    let is_deb = packed::data_of_deb(&mut of_deb).is_ok();
    let payload = match (is_deb, rpm::headers(&mut of_rpm).is_ok()) {
        (true, _) => of_deb,
        (_, true) => of_rpm,
        _ => &start[..],
    };
    let stream = deflate::gzip_header(payload).map(|header| start.len() - payload.len() + header);
    let head = stream.map(|stream| start.drain(..stream).collect());
    Ok((head, Cursor::new(start).chain(content)))
}

pub fn plain<'a>(content: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match split(content)? {
        (Some(_), stream) => deflate::inflate(Box::new(stream)),
        (None, content) => Box::new(content),
    })
}

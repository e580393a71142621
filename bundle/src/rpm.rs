//! The two headers at the start of an rpm package.

use std::io::{self, Read};

const LEAD: usize = 96;
const LEAD_MAGIC: [u8; 4] = [0xed, 0xab, 0xee, 0xdb];
const HEADER_MAGIC: [u8; 4] = [0x8e, 0xad, 0xe8, 1];
/// The size of a header's introduction, and of each of its index entries.
const ROW: usize = 16;
/// A kernel's sources, with 100,000 files, stay under half of this.
const MAX_HEADER: usize = 64 << 20;

/// One header: an index of tags, then their values.
pub struct Header {
    bytes: Vec<u8>,
    values: usize,
}

/// Reads the signature header and the main one. What `from` has left is the compressed payload.
pub fn headers(from: &mut impl Read) -> io::Result<(Header, Header)> {
    let mut lead = [0; LEAD];
    from.read_exact(&mut lead)?;
    if !lead.starts_with(&LEAD_MAGIC) {
        return Err(io::Error::other("it is not an rpm package"));
    }
    let signatures = Header::read(from)?;
    from.read_exact(
        &mut lead[..signatures.bytes.len().next_multiple_of(8) - signatures.bytes.len()],
    )?;
    Ok((signatures, Header::read(from)?))
}

impl Header {
    fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut bytes = vec![0; ROW];
        from.read_exact(&mut bytes)?;
        let values = number(&bytes, 2).saturating_add(1).saturating_mul(ROW);
        let size = values.saturating_add(number(&bytes, 3));
        if !bytes.starts_with(&HEADER_MAGIC) || size > MAX_HEADER {
            return Err(io::Error::other("its rpm header is malformed, or over 64 MiB"));
        }
        bytes.resize(size, 0);
        from.read_exact(&mut bytes[ROW..])?;
        Ok(Self { bytes, values })
    }

    /// What a header signature covers.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value of a binary tag.
    pub fn binary(&self, tag: usize) -> Option<&[u8]> {
        let (rest, count) = self.find(tag)?;
        rest.get(..count)
    }

    /// The first value of a string tag.
    pub fn text(&self, tag: usize) -> Option<&str> {
        str::from_utf8(self.find(tag)?.0.split(|&byte| byte == 0).next()?).ok()
    }

    /// The first value of a 32-bit tag.
    pub fn number(&self, tag: usize) -> Option<usize> {
        Some(number(self.find(tag)?.0.get(..4)?, 0))
    }

    fn find(&self, tag: usize) -> Option<(&[u8], usize)> {
        let row = self.bytes[ROW..self.values].chunks(ROW).find(|row| number(row, 0) == tag)?;
        Some((self.bytes[self.values..].get(number(row, 2)..)?, number(row, 3)))
    }
}

fn number(row: &[u8], index: usize) -> usize {
    u32::from_be_bytes(row.as_chunks().0[index]) as usize
}

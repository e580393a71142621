//! Numbers of seven bits a byte, lowest first, and byte strings with such a length.

use std::io::{self, Read};

use crate::malformed;

pub fn put(to: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        to.push(number as u8 | 0x80);
        number >>= 7;
    }
    to.push(number as u8);
}

#[inline]
pub fn byte(from: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    from.read_exact(&mut byte).map(|()| byte[0])
}

/// Reads a number that may be at most `limit`.
#[inline]
pub fn take(from: &mut impl Read, limit: usize) -> io::Result<usize> {
    let mut number = 0;
    for shift in (0..35).step_by(7) {
        let byte = byte(from)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 && number <= limit as u64 {
            return Ok(number as usize);
        } else if byte < 0x80 {
            break;
        }
    }
    Err(malformed("a number in it is too large"))
}

pub fn put_bytes(to: &mut Vec<u8>, bytes: &[u8]) {
    put(to, bytes.len());
    to.extend(bytes);
}

pub fn take_bytes(from: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; take(from, limit)?];
    from.read_exact(&mut bytes).map(|()| bytes)
}

/// Maps numbers near zero, of either sign, to small ones.
pub fn fold(signed: u32) -> u32 {
    (signed << 1) ^ (signed as i32 >> 31) as u32
}

pub fn unfold(folded: u32) -> u32 {
    (folded >> 1) ^ (folded & 1).wrapping_neg()
}

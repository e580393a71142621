//! Content as a row of segments. A patch needs one segment of its own and one of its reference in
//! memory, however large both are and however long the chain of references.

use std::io::{self, Read};

use crate::pieces;

/// Holds the largest program of Kubernetes whole.
pub const SIZE: usize = 96 << 20;

/// Gives full segments, then a shorter one, then empty ones.
pub type Segments<'a> = Box<dyn FnMut() -> io::Result<Vec<u8>> + 'a>;

/// The segments of no content.
pub fn none<'a>() -> Segments<'a> {
    Box::new(|| Ok(Vec::new()))
}

pub fn of<'a>(mut content: impl Read + 'a) -> Segments<'a> {
    Box::new(move || {
        let mut segment = Vec::new();
        (&mut content).take(SIZE as u64).read_to_end(&mut segment)?;
        Ok(segment)
    })
}

pub fn reader(mut segments: Segments<'_>) -> impl Read {
    pieces::reader(move || Ok(Some(segments()?).filter(|segment| !segment.is_empty())))
}

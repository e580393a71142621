//! Makes a reader of something that produces its bytes a piece at a time.

use std::io::{self, Cursor, Read};

/// `next` gives `None` at the end, and is not called after that.
pub fn reader(next: impl FnMut() -> io::Result<Option<Vec<u8>>>) -> impl Read {
    Pieces { next: Some(next), piece: Cursor::default() }
}

struct Pieces<F> {
    next: Option<F>,
    piece: Cursor<Vec<u8>>,
}

impl<F: FnMut() -> io::Result<Option<Vec<u8>>>> Read for Pieces<F> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.piece.read(to)?;
            let Some(next) = self.next.as_mut().filter(|_| read == 0 && !to.is_empty()) else {
                return Ok(read);
            };
            // A piece can be large, so two are never held at once.
            self.piece = Cursor::default();
            match next()? {
                Some(piece) => self.piece = Cursor::new(piece),
                None => self.next = None,
            }
        }
    }
}

//! Undoes deflate reversibly. Content with a deflate stream in it becomes that stream's plain
//! bytes, and a short recipe from which the content is made again.
//!
//! A recipe is the model's number, the bytes before the stream, the model's notes, and the bytes
//! after the stream.

mod bits;
mod block;
mod go;
mod go_fast;
mod go_lazy;
mod preflate;

use std::io::{self, BufReader, Cursor, Read};

use crate::{malformed, pieces, varint};

/// Of the bytes before the stream, and of those after it.
pub const MAX_AROUND: usize = 1 << 20;

/// What is taken to have written a stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Model {
    /// Go's standard library, at level 1 or from 4 to 9. It needs no corrections.
    Go(u8),
    /// Anything like zlib, as preflate-rs estimates and corrects it.
    Preflate,
}

impl Model {
    /// The likeliest first. A wrong one of Go's mostly fails in its first block.
    const ALL: [Self; 8] = {
        use Model::Go;
        [Go(6), Go(1), Go(9), Go(5), Go(4), Go(7), Go(8), Model::Preflate]
    };

    fn number(self) -> u8 {
        match self {
            Self::Go(level) => level,
            Self::Preflate => 0,
        }
    }

    /// The model that `recipe` is for.
    pub fn of(recipe: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|model| recipe.first() == Some(&model.number()))
    }
}

/// The length of the gzip header that `bytes` begin with, if they do.
pub fn gzip_header(bytes: &[u8]) -> Option<usize> {
    let decoder = flate2::bufread::GzDecoder::new(bytes);
    decoder.header()?;
    Some(bytes.len() - decoder.get_ref().len())
}

/// The plain bytes of the deflate stream that `stream` begins with.
pub fn inflate<'a>(stream: Box<dyn Read + 'a>) -> Box<dyn Read + 'a> {
    Box::new(flate2::bufread::DeflateDecoder::new(BufReader::with_capacity(128 << 10, stream)))
}

/// The recipe for content that is `head` and then what `open` reads, which begins with a deflate
/// stream. There is none if no model fits, or if much follows the stream.
pub fn recipe<R: Read>(
    head: &[u8],
    open: impl Fn() -> io::Result<R>,
) -> io::Result<Option<Vec<u8>>> {
    for model in Model::ALL {
        let mut recipe = vec![model.number()];
        varint::put_bytes(&mut recipe, head);
        let mut stream = open()?;
        let unused = match model {
            Model::Go(level) => {
                go::note(level, &mut stream, &mut inflate(Box::new(open()?)), &mut recipe)
            }
            Model::Preflate => preflate::note(&mut stream, &mut recipe),
        };
        let mut tail = match unused {
            Err(cause) if cause.raw_os_error().is_none() => continue,
            unused => unused?,
        };
        stream.take(MAX_AROUND as u64 + 1).read_to_end(&mut tail)?;
        let is_short = head.len().max(tail.len()) <= MAX_AROUND;
        recipe.append(&mut tail);
        return Ok(is_short.then_some(recipe));
    }
    Ok(None)
}

/// Makes a stream a piece at a time, from its notes and its plain bytes.
trait Rebuild {
    /// Gives `None` after the last piece, when it has read all its notes and no more.
    fn next(&mut self, notes: &mut dyn Read, plain: &mut dyn Read) -> io::Result<Option<Vec<u8>>>;
}

/// The content that `recipe` and `plain` came from.
pub fn rebuild(recipe: impl Read, mut plain: impl Read) -> io::Result<impl Read> {
    let mut recipe = BufReader::new(recipe);
    let mut stream: Option<Box<dyn Rebuild>> = match Model::of(&[varint::byte(&mut recipe)?]) {
        Some(Model::Go(level)) => Some(Box::new(go::Rebuilder::new(level))),
        Some(Model::Preflate) => Some(Box::new(preflate::Rebuilder::new())),
        None => return Err(malformed("its recipe has an unknown model")),
    };
    let head = varint::take_bytes(&mut recipe, MAX_AROUND)?;
    Ok(Cursor::new(head).chain(pieces::reader(move || {
        let Some(rebuilder) = &mut stream else { return Ok(None) };
        if let Some(piece) = rebuilder.next(&mut recipe, &mut plain)? {
            return Ok(Some(piece));
        }
        stream = None;
        let mut tail = Vec::new();
        (&mut recipe).take(MAX_AROUND as u64).read_to_end(&mut tail)?;
        Ok(Some(tail))
    })))
}

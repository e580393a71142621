//! The body of an answer, read from a plain thread.

use std::io;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::runtime::Handle;

use super::{Again, Attempt, Failure};

/// A stream of bytes that begins at `offset` of the whole content.
pub struct Body {
    /// Zero also when a range was asked for and the server ignored it.
    pub offset: u64,
    /// The length of the whole content, if the server told.
    pub total: Option<u64>,
    pub(super) stream: BoxStream<'static, io::Result<Bytes>>,
    pub(super) runtime: Handle,
}

impl Body {
    /// Waits for the next piece; `None` is the end.
    pub fn chunk(&mut self) -> Attempt<Option<Bytes>> {
        self.runtime.block_on(self.stream.next()).transpose().map_err(Failure::read)
    }

    /// Reads a small document whole, and refuses one longer than `limit`.
    pub fn read_to_limit(mut self, limit: u64) -> Attempt<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk()? {
            if (bytes.len() + chunk.len()) as u64 > limit {
                return Err(Failure::new(
                    Again::Never,
                    format!("the answer is longer than the limit of {limit} bytes"),
                    "check the address under `sources`; a proxy's login page can cause this too",
                ));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

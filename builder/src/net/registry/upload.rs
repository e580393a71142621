//! Writing to a registry.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use futures_util::stream;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION};
use reqwest::{Method, Response};
use sealift_manifests::IoContext;
use sealift_manifests::manifest::Stored;

use super::{Grant, OCI_MANIFEST, Registry, TURNED_AWAY, with_grant};
use crate::net::http::accept;
use crate::net::{Attempt, Failure};

const CHUNK: u64 = 256 << 10;
/// A registry hashes and moves a blob before it answers, so it gets this many timeouts for that.
const PATIENCE: u32 = 20;

impl Registry<'_> {
    /// Whether the repository has that blob.
    pub fn has_blob(&self, repository: &str, blob: Stored) -> Attempt<bool> {
        let path = format!("blobs/{}", blob.digest);
        match self.request(Method::HEAD, repository, &path, &[401, 403], None) {
            Ok(_) => Ok(true),
            Err(failure) if failure.answered(&[404]) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    /// Uploads a file in one request, which is the way that every registry takes.
    pub fn put_blob(
        &self,
        repository: &str,
        blob: Stored,
        file: &Path,
        label: &str,
    ) -> Attempt<()> {
        let begun =
            self.request(Method::POST, repository, "blobs/uploads/", TURNED_AWAY, Some(&[]))?;
        let location = begun.headers().get(LOCATION).and_then(|value| value.to_str().ok());
        let mut url = location
            .and_then(|location| begun.url().join(location).ok())
            .filter(|url| url.scheme() == "https" || self.url.scheme() == "http")
            .ok_or_else(|| Failure::interrupted("the registry names no safe place to upload to"))?;
        url.query_pairs_mut().append_pair("digest", &blob.digest.to_string());
        self.authorized(&self.place(repository), &[], |grant| {
            self.stream(url.clone(), grant.filter(|_| self.is_own(&url)), file, blob.size, label)
        })
        .map(drop)
    }

    /// Stores an OCI manifest under `tag`.
    pub fn put_manifest(&self, repository: &str, tag: &str, manifest: &[u8]) -> Attempt<()> {
        let path = format!("manifests/{tag}");
        self.request(Method::PUT, repository, &path, TURNED_AWAY, Some(manifest)).map(drop)
    }

    fn request(
        &self,
        method: Method,
        repository: &str,
        path: &str,
        turned_away: &[u16],
        body: Option<&[u8]>,
    ) -> Attempt<Response> {
        let place = self.place(repository);
        self.authorized(&place, turned_away, |grant| {
            let mut request =
                self.net.client()?.request(method.clone(), self.address(&place, path));
            if let Some(body) = body {
                request = request.header(CONTENT_LENGTH, body.len()).body(body.to_vec());
            }
            if method == Method::PUT {
                request = request.header(CONTENT_TYPE, OCI_MANIFEST);
            }
            accept(self.net.answer(with_grant(request, grant))?, |status| status.is_success())
        })
    }

    /// reqwest's read timeout would run while the body is still being sent, so this one counts
    /// from the last piece that the connection took.
    fn stream(
        &self,
        url: reqwest::Url,
        grant: Option<Grant>,
        path: &Path,
        size: u64,
        label: &str,
    ) -> Attempt<Response> {
        let mut file = File::open(path).at("read", path)?.take(size);
        let (taken, pieces) = mpsc::channel();
        let body = stream::iter(std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(CHUNK as usize);
            let read = file.by_ref().take(CHUNK).read_to_end(&mut piece);
            let _ = taken.send(piece.len() as u64);
            read.map(|length| (length > 0).then_some(piece)).transpose()
        }));
        let client = self.net.client_builder(self.net.trust()?.with_no_client_auth());
        let client = client.build().map_err(Failure::transport)?;
        let request = with_grant(client.put(url), grant)
            .header(CONTENT_TYPE, "application/octet-stream")
            .header(CONTENT_LENGTH, size)
            .body(reqwest::Body::wrap_stream(body));

        let timeout = self.net.settings.timeout;
        let mut transfer = self.net.progress.upload(label, size);
        let (mut sent, mut moved) = (0, Instant::now());
        let answer = self.net.block_on(async {
            let mut sending = std::pin::pin!(request.send());
            loop {
                let tick = timeout.min(std::time::Duration::from_millis(200));
                let answer = tokio::time::timeout(tick, &mut sending).await;
                for length in pieces.try_iter() {
                    (sent, moved) = (sent + length, Instant::now());
                    transfer.advance(length);
                }
                match answer {
                    Ok(answer) => break answer.map_err(Failure::transport),
                    _ if moved.elapsed() < timeout * if sent < size { 1 } else { PATIENCE } => {}
                    _ => break Err(Failure::interrupted("timed out while sending")),
                }
            }
        });
        accept(answer?, |status| status.is_success()).inspect(|_| transfer.finish())
    }
}

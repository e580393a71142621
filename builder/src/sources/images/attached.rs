//! The documents that point at an image. They can change, so they are never cached.

use sealift_manifests::{Digest, Error, Result};

use super::{MAX_DOCUMENT, Repository};

const MAX_PAGES: usize = 100;

impl Repository<'_> {
    /// The manifest or index under a tag or digest, if the repository of `image` has one.
    pub fn attached(&self, image: Digest, tag: &str) -> Result<Option<Vec<u8>>> {
        self.fetcher.net.retry(&format!("the manifest {tag} from {}", self.registry.url()), || {
            let body = self.registry.attached(self.image.repository(), image, tag)?;
            body.map(|body| body.read_to_limit(MAX_DOCUMENT)).transpose()
        })
    }

    /// Each page of the referrers of `image`. A registry without that API gives none.
    pub fn referrers(&self, image: Digest) -> Result<Vec<Vec<u8>>> {
        let what = format!("the referrers of {image} from {}", self.registry.url());
        let (mut pages, mut next) = (Vec::new(), Some(String::new()));
        while let Some(query) = next.take() {
            if pages.len() == MAX_PAGES {
                return Err(Error::failed(format!("{what} have over {MAX_PAGES} pages"))
                    .hint("remove old ones with `cosign clean`, or use another source"));
            }
            pages.extend(self.fetcher.net.retry(&what, || {
                let page = self.registry.referrers(self.image.repository(), image, &query)?;
                let Some(page) = page else { return Ok(None) };
                let bytes = page.body.read_to_limit(MAX_DOCUMENT)?;
                next = page.next;
                Ok(Some(bytes))
            })?);
        }
        Ok(pages)
    }
}

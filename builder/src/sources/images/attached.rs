//! Tags, and the documents that point at an image. They can change, so they are never cached.

use sealift_manifests::{Digest, Error, Result};

use super::{MAX_DOCUMENT, Repository};
use crate::net::{Attempt, Page};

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
        let hint = "remove old ones with `cosign clean`, or use another source";
        self.pages(&what, hint, |query| {
            self.registry.referrers(self.image.repository(), image, query)
        })
    }

    /// The tags of the image's repository, as far as its registry lists them.
    pub fn tags(&self) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct List {
            tags: Option<Vec<String>>,
        }
        let what = format!("the tags of {} from {}", self.image.name(), self.registry.url());
        let page = |query: &str| self.registry.tags(self.image.repository(), query);
        let pages = self.pages(&what, "use another source", page)?;
        let lists = pages.iter().filter_map(|page| serde_json::from_slice::<List>(page).ok()?.tags);
        Ok(lists.flatten().collect())
    }

    /// Whether the registry has the image's tag.
    pub fn exists(&self) -> Result<bool> {
        let (image, tag) = (self.image, self.image.tag().unwrap_or_default());
        self.fetcher.net.retry(&format!("{image} from {}", self.registry.url()), || {
            match self.registry.manifest(image.repository(), tag) {
                Err(failure) if failure.is_absence() => Ok(false),
                found => found.map(|_| true),
            }
        })
    }

    fn pages(
        &self,
        what: &str,
        if_too_many: &str,
        open: impl Fn(&str) -> Attempt<Option<Page>>,
    ) -> Result<Vec<Vec<u8>>> {
        let (mut pages, mut next) = (Vec::new(), Some(String::new()));
        while let Some(query) = next.take() {
            if pages.len() == MAX_PAGES {
                return Err(
                    Error::failed(format!("{what} have over {MAX_PAGES} pages")).hint(if_too_many)
                );
            }
            pages.extend(self.fetcher.net.retry(what, || {
                let Some(page) = open(&query)? else { return Ok(None) };
                let bytes = page.body.read_to_limit(MAX_DOCUMENT)?;
                next = page.next;
                Ok(Some(bytes))
            })?);
        }
        Ok(pages)
    }
}

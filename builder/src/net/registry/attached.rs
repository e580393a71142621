//! What a registry may or may not keep beside an image. Only a clear answer counts as "not there".

use reqwest::header::{HeaderMap, LINK};
use sealift_manifests::Digest;

use super::Registry;
use crate::net::{Attempt, Body};

/// One page of a list.
pub struct Page {
    pub body: Body,
    /// The query that leads to the next.
    pub next: Option<String>,
}

impl Registry<'_> {
    /// Opens the manifest under `tag`, beside the image with the digest `image`.
    pub fn attached(&self, repository: &str, image: Digest, tag: &str) -> Attempt<Option<Body>> {
        self.enter(repository, image)?;
        match self.open(repository, &format!("manifests/{tag}"), &[401]) {
            Ok(response) => Ok(Some(self.net.body(response, 0))),
            Err(failure) if failure.is_absence() => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// `None` if the registry has no referrers API. Those that lack it refuse in many ways.
    pub fn referrers(&self, repository: &str, image: Digest, query: &str) -> Attempt<Option<Page>> {
        self.enter(repository, image)?;
        match self.open(repository, &format!("referrers/{image}{query}"), &[401]) {
            Ok(response) => {
                let next = next_query(response.headers());
                Ok(Some(Page { body: self.net.body(response, 0), next }))
            }
            Err(failure) if query.is_empty() && failure.is_unknown_route() => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// A private repository may hide behind 403 or 404, so those mean nothing until it has served
    /// something.
    fn enter(&self, repository: &str, image: Digest) -> Attempt<()> {
        let entered = self.entered.lock().expect("no thread panics with the lock");
        if entered.contains(&self.place(repository)) {
            return Ok(());
        }
        drop(entered);
        self.manifest(repository, &image.to_string()).map(drop)
    }
}

/// Only the query is taken, so that a link cannot lead the login elsewhere.
pub(super) fn next_query(headers: &HeaderMap) -> Option<String> {
    let links = headers.get_all(LINK).iter().filter_map(|value| value.to_str().ok());
    let next = links.flat_map(|all| all.split('<')).find_map(|link| {
        let (target, parameters) = link.split_once('>')?;
        parameters.replace(['"', ' '], "").contains("rel=next").then_some(target)
    });
    next.and_then(|target| Some(target[target.find('?')?..].to_owned()))
}

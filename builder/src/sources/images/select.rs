//! Finds the blobs of an image that one platform needs.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::manifest::Stored;
use sealift_manifests::{Digest, Error, Platform, Result, text};

use super::Repository;
use super::document::{Content, Descriptor, Document, Target};

const MAX_DEPTH: usize = 8;

/// The blobs that `platform` needs of the image whose top-level document is `top`, with their sizes.
pub fn select(
    repository: &Repository,
    top: Digest,
    platform: Platform,
) -> Result<BTreeMap<Digest, u64>> {
    let mut walk = Walk {
        repository,
        platform,
        blobs: BTreeMap::new(),
        found: false,
        others: BTreeSet::new(),
    };
    walk.visit(top, false, 0)?;
    if walk.found {
        return Ok(walk.blobs);
    }
    let others = if walk.others.is_empty() {
        "no platform at all".to_owned()
    } else {
        text::list(&walk.others)
    };
    Err(Error::failed(format!(
        "the image {} is not available for {platform}: it has {others}",
        repository.image
    ))
    .hint(format!("use an image that has {platform}, or take that out of `platforms`")))
}

struct Walk<'a> {
    repository: &'a Repository<'a>,
    platform: Platform,
    /// Also what was only read to find its platform, since a runtime will read that too.
    blobs: BTreeMap<Digest, u64>,
    found: bool,
    others: BTreeSet<String>,
}

impl Walk<'_> {
    /// `vouched` says that the index entry leading here named the platform.
    fn visit(&mut self, digest: Digest, vouched: bool, depth: usize) -> Result<()> {
        let about = |error: Error| error.about(self.repository.image);
        if depth > MAX_DEPTH {
            let error = Error::failed(format!("its indexes are nested more than {MAX_DEPTH} deep"));
            return Err(about(error.hint("name one of the inner indexes by its digest")));
        }
        let bytes = self.repository.document(digest)?;
        if self.blobs.insert(digest, bytes.len() as u64).is_some() {
            return Ok(());
        }
        let stored = |descriptor: &Descriptor| descriptor.stored().map_err(about);
        match Document::parse(&bytes).map_err(about)?.content {
            Content::Index(entries) => {
                for entry in entries.iter().filter(|entry| entry.is_image()) {
                    if entry.platform.as_ref().is_none_or(|target| self.accepts(target)) {
                        let child = stored(entry)?;
                        self.visit(child.digest, entry.platform.is_some(), depth + 1)?;
                        self.repository.check_size(child, self.blobs[&child.digest])?;
                    }
                }
            }
            Content::Manifest { config, layers } => {
                let config = stored(&config)?;
                self.blobs.insert(config.digest, config.size);
                if vouched || self.accepts(&self.target_of(config)?) {
                    self.found = true;
                    for layer in &layers {
                        let layer = stored(layer)?;
                        self.blobs.insert(layer.digest, layer.size);
                    }
                }
            }
        }
        Ok(())
    }

    fn accepts(&mut self, target: &Target) -> bool {
        self.others.extend(target.name());
        target.serves(self.platform)
    }

    fn target_of(&self, config: Stored) -> Result<Target> {
        // An artifact's configuration can be anything, and then it names no platform.
        Ok(serde_json::from_slice(&self.repository.small_blob(config)?).unwrap_or_default())
    }
}

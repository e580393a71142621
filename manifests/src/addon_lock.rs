//! What a lock pins for addons. Their images' digests are among the lock's own.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, ImageRef, Platform, Version};

/// The pins of all addons.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AddonPins {
    /// Manifests and charts, by their address without any login.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub downloads: BTreeMap<String, Digest>,
    /// Those among them whose first digest was their repository's, and not just what came.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub checksummed: BTreeSet<String>,
    /// What each addon came to, by its name and version. That covers local files, and whatever
    /// a kustomization fetches by itself.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub content: BTreeMap<String, Digest>,
    /// What each addon runs, by its name and version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, BTreeSet<ImageRef>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<LockedHelm>,
}

/// The Helm that a bundle with a chart carries.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LockedHelm {
    pub version: Version,
    pub platforms: BTreeMap<Platform, HelmPin>,
}

/// One platform's Helm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HelmPin {
    /// Upstream's checksum.
    pub archive: Digest,
    /// Of the executable in that archive.
    pub program: Digest,
}

impl AddonPins {
    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The images of all addons.
    pub fn all_images(&self) -> impl Iterator<Item = &ImageRef> {
        self.images.values().flatten()
    }

    /// How these pins fail to be `needed`, a line each.
    pub fn differences(&self, needed: &Self) -> Vec<String> {
        let changed = (needed.content.iter())
            .filter(|(addon, digest)| self.content.get(*addon).is_some_and(|own| own != *digest))
            .map(|(addon, _)| format!("the addon {addon} has changed"));
        let (pinned, needed) = (self.facts(), needed.facts());
        let missing = needed.difference(&pinned).map(|fact| format!("{fact} is not pinned"));
        let stale = pinned.difference(&needed);
        let stale = stale.map(|fact| format!("{fact} is pinned, but no longer needed"));
        changed.chain(missing).chain(stale).collect()
    }

    fn facts(&self) -> BTreeSet<String> {
        let images = self.images.iter().flat_map(|(addon, images)| {
            images.iter().map(move |image| format!("the image {image} of the addon {addon}"))
        });
        let helm = self.helm.iter().flat_map(|LockedHelm { version, platforms }| {
            platforms.keys().map(move |platform| format!("helm {version} for {platform}"))
        });
        let addons = self.content.keys().map(|addon| format!("the addon {addon}"));
        self.downloads.keys().cloned().chain(addons).chain(images).chain(helm).collect()
    }
}

//! The parts of an index, a manifest and a configuration that say what else to fetch.
//!
//! They are only read. The bundle carries the registry's own bytes, and so its digests.

use std::fmt;

use sealift_manifests::manifest::Stored;
use sealift_manifests::{Error, Platform, Result};
use serde::Deserialize;

use crate::net::{DOCKER_LIST, DOCKER_MANIFEST, DOCUMENT_TYPES, OCI_INDEX, OCI_MANIFEST};

const REPUBLISH: &str =
    "check that this is a container image; if so, push it again with a current tool";

/// An index or a manifest, of Docker's or OCI's kind.
pub struct Document {
    /// As it declares, or as its shape implies.
    pub media_type: String,
    /// What it refers to.
    pub content: Content,
}

/// What a document refers to.
pub enum Content {
    /// Further documents.
    Index(Vec<Descriptor>),
    /// One image's blobs.
    Manifest { config: Descriptor, layers: Vec<Descriptor> },
}

/// A reference to a document or a blob.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    media_type: String,
    // Text, so that an entry that is not wanted may use any algorithm.
    digest: String,
    size: u64,
    /// What an index says that the entry runs on.
    pub platform: Option<Target>,
}

/// What an image runs on, as an index entry or a configuration says.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Target {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Document {
    /// Reads a document. Its media type never comes from a header, so a cached one reads the same.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            schema_version: u32,
            media_type: Option<String>,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let unusable = |cause: &dyn fmt::Display| {
            Error::failed(format!("its manifest cannot be used: {cause}")).hint(REPUBLISH)
        };
        let fields: Fields = serde_json::from_slice(bytes).map_err(|cause| unusable(&cause))?;
        if fields.schema_version != 2 {
            return Err(unusable(&format_args!(
                "it has schema version {}, not 2",
                fields.schema_version
            )));
        }
        let (content, types) = match (fields.manifests, fields.config) {
            (Some(entries), None) => (Content::Index(entries), [OCI_INDEX, DOCKER_LIST]),
            (None, Some(config)) => (
                Content::Manifest { config, layers: fields.layers.unwrap_or_default() },
                [OCI_MANIFEST, DOCKER_MANIFEST],
            ),
            _ => return Err(unusable(&"it must have either `manifests` or `config`")),
        };
        let media_type = fields.media_type.unwrap_or_else(|| types[0].to_owned());
        if !types.contains(&media_type.as_str()) {
            return Err(unusable(&format_args!(
                "expected the media type {}, found {media_type}",
                types.join(" or ")
            )));
        }
        Ok(Self { media_type, content })
    }
}

impl Descriptor {
    /// The digest and size that it promises.
    pub fn stored(&self) -> Result<Stored> {
        let digest = self
            .digest
            .parse()
            .map_err(|error: Error| Error::failed(error.message).hint(REPUBLISH))?;
        Ok(Stored { digest, size: self.size })
    }

    /// Whether it refers to an index or a manifest that is no attestation.
    pub fn is_image(&self) -> bool {
        DOCUMENT_TYPES.contains(&self.media_type.as_str())
            && self.platform.as_ref().is_none_or(|target| target.os != "unknown")
    }
}

impl Target {
    /// Whether it runs on every machine of `platform`. A variant such as amd64/v3 does not.
    pub fn serves(&self, platform: Platform) -> bool {
        let baseline: &[&str] = match platform {
            Platform::Amd64 => &["", "v1"],
            Platform::Arm64 => &["", "8", "v8", "v8.0"],
            Platform::Ppc64le => &["", "power8"],
            Platform::S390x => &[""],
        };
        self.os == "linux"
            && Platform::from_arch(&self.architecture) == Some(platform)
            && baseline.contains(&self.variant.as_deref().unwrap_or_default())
    }

    /// `linux/arm/v7`, or nothing for an artifact that is no image.
    pub fn name(&self) -> Option<String> {
        let variant =
            self.variant.as_ref().map(|variant| format!("/{variant}")).unwrap_or_default();
        (!self.os.is_empty()).then(|| format!("{}/{}{variant}", self.os, self.architecture))
    }
}

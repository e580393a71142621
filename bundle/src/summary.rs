//! What `verify` and `inspect` report.

use std::{collections::BTreeSet, fmt};

use sealift_manifests::{Digest, ImageRef, Manifest, Platform, Version, text};
use sealift_signing::PublicKey;
use serde::Serialize;

/// A bundle, described.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub version: String,
    pub format: u32,
    /// Of the manifest.
    pub digest: Digest,
    /// Of the file.
    pub size: u64,
    /// Whether the signers were checked against trusted keys, and the content against the manifest.
    pub verified: bool,
    /// Fingerprints.
    pub signers: Vec<String>,
    pub platforms: Vec<Platform>,
    pub hops: Vec<Version>,
    pub images: Vec<ImageSummary>,
}

/// One image of a bundle.
#[derive(Debug, Serialize)]
pub struct ImageSummary {
    pub reference: ImageRef,
    pub digest: Digest,
    /// Of its blobs for all platforms, those shared with other images included.
    pub size: u64,
}

impl Summary {
    pub(crate) fn new(
        manifest: &Manifest,
        digest: Digest,
        size: u64,
        signers: &[PublicKey],
    ) -> Self {
        let images = manifest.images.iter().map(|(reference, image)| {
            let blobs: BTreeSet<_> = image.platforms.values().flatten().collect();
            let size = blobs
                .into_iter()
                .map(|blob| manifest.blobs[blob].size)
                .fold(0, u64::saturating_add);
            ImageSummary { reference: reference.clone(), digest: image.digest, size }
        });
        Self {
            name: manifest.name.clone(),
            version: manifest.version.clone(),
            format: manifest.format,
            digest,
            size,
            verified: true,
            signers: signers.iter().map(PublicKey::fingerprint).collect(),
            platforms: manifest.platforms().collect(),
            hops: manifest.hops.iter().map(|hop| hop.version).collect(),
            images: images.collect(),
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, version, signers) = (&self.name, &self.version, text::list(&self.signers));
        if self.verified {
            return writeln!(
                f,
                "{name} {version} is intact ({}), and signed by {signers}",
                text::size(self.size)
            );
        }
        writeln!(
            f,
            "Bundle      {name} {version} ({}, format {})",
            text::size(self.size),
            self.format
        )?;
        writeln!(f, "Manifest    {}", self.digest)?;
        writeln!(f, "Signed by   {signers} (run `verify` to check trust and content)")?;
        writeln!(f, "Platforms   {}", text::list(&self.platforms))?;
        writeln!(f, "Kubernetes  {}", text::list(&self.hops))?;
        writeln!(f, "Images")?;
        let width =
            self.images.iter().map(|image| image.reference.to_string().len()).max().unwrap_or(0);
        for ImageSummary { reference, digest, size } in &self.images {
            writeln!(f, "  {reference:width$}  {:>10}  {digest}", text::size(*size))?;
        }
        Ok(())
    }
}

//! A bundle in a registry: an OCI artifact whose one layer is the file, unchanged.

use std::fmt;
use std::path::Path;

use sealift_bundle::Summary;
use sealift_manifests::manifest::Stored;
use sealift_manifests::sources::SourceUrl;
use sealift_manifests::{Digest, Error, ImageRef, IoContext, Result};
use serde_json::{Value, json};

use crate::cache;
use crate::fetcher::{Fetcher, Wanted};
use crate::net::{MAX_DOCUMENT, Net, OCI_MANIFEST, Registry};

const ARTIFACT_TYPE: &str = "application/vnd.sealift.bundle.v1";
const LAYER_TYPE: &str = "application/vnd.sealift.bundle.v1.tar";

/// `[http://]HOST/REPOSITORY[:TAG][@DIGEST]`.
pub struct Address {
    registry: SourceUrl,
    image: ImageRef,
}

impl Address {
    /// Unlike an image's name, it implies neither Docker Hub nor `latest`: a bundle is private.
    pub fn parse(text: &str, default_tag: Option<&str>) -> Result<Self> {
        let wrong = |cause: &str| {
            Error::usage(format!("the bundle's address {cause}"))
                .hint("write it like registry.example.com/bundles/prod:2026.12.1")
        };
        let (scheme, name) = match text.trim().split_once("://") {
            Some(("http", name)) => ("http", name),
            Some(("https" | "oci", name)) => ("https", name),
            Some(_) => return Err(wrong("has a scheme that is not http, https or oci")),
            None => ("https", text.trim()),
        };
        // The text is not quoted before it is known to hold no password.
        if name.replace("@sha256:", "").contains('@') {
            return Err(wrong("takes no user or password").hint("run `docker login HOST`"));
        }
        let is_host = |host: &str| host.contains(['.', ':']) || host == "localhost";
        let Some((_, path)) = name.split_once('/').filter(|(host, _)| is_host(host)) else {
            return Err(wrong("does not begin with a registry's host"));
        };
        let named = match default_tag {
            _ if path.contains(':') => name.to_owned(),
            // A tag cannot hold a plus.
            Some(tag) => format!("{name}:{}", tag.replace('+', "_")),
            None => return Err(wrong("has neither a tag nor a digest")),
        };
        let image: ImageRef =
            named.parse().map_err(|error: Error| wrong(&format!("is wrong: {error}")))?;
        Ok(Self { registry: format!("{scheme}://{}", image.registry()).parse()?, image })
    }

    /// This name, pinned to the artifact's manifest.
    fn pinned(&self, digest: Digest) -> ImageRef {
        let name = self.image.tagged().map_or_else(|| self.image.name(), |it| it.to_string());
        format!("{name}@{digest}").parse().expect("its parts were parsed before")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.image.fmt(f)
    }
}

/// Uploads what the registry lacks, and sets the tag. The same bundle always gets the same digest.
/// A tag that names anything else is moved only with `overwrite`, since a registry deletes what has no tag.
pub fn push(
    net: &Net,
    file: &Path,
    bundle: &Summary,
    to: &Address,
    overwrite: bool,
) -> Result<ImageRef> {
    let (repository, Some(tag), None) = (to.image.repository(), to.image.tag(), to.image.digest())
    else {
        return Err(Error::usage(format!("cannot push to {to}, which has a digest"))
            .hint("give a tag, or none for the bundle's version"));
    };
    let empty = tempfile::NamedTempFile::new().at("create", "a temporary file")?;
    std::fs::write(&empty, "{}").at("write", &empty)?;
    let (config, layer) = (Stored::of(b"{}"), cache::measure(file).at("read", file)?);
    let title = format!("{}.sealift", bundle.name);

    let registry = Registry::new(net, to.registry.clone()).for_writing();
    let what = format!("{} to {to}", file.display());
    let present = || match registry.manifest(repository, tag) {
        Err(failure) if failure.answered(&[404]) => Ok(None),
        answer => answer?.0.read_to_limit(MAX_DOCUMENT).map(Some),
    };
    if !overwrite
        && let Some(other) = net.retry_to("push", &what, present)?
        && layer_of(&other) != Some((layer.digest, layer.size))
    {
        return Err(Error::refused(format!(
            "{to} exists, as {}, and is not this bundle",
            Digest::of(other)
        ))
        .hint(
            "raise the spec's `version`, give another tag, or pass --overwrite to move the tag",
        ));
    }
    for (blob, path, label) in [(config, empty.path(), "an empty config"), (layer, file, &title)] {
        net.retry_to("push", &what, || match registry.has_blob(repository, blob)? {
            true => Ok(()),
            false => registry.put_blob(repository, blob, path, label),
        })?;
    }
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "artifactType": ARTIFACT_TYPE,
        "config": {
            "mediaType": "application/vnd.oci.empty.v1+json",
            "digest": config.digest,
            "size": config.size,
        },
        "layers": [{
            "mediaType": LAYER_TYPE,
            "digest": layer.digest,
            "size": layer.size,
            "annotations": {"org.opencontainers.image.title": title},
        }],
        "annotations": {"org.opencontainers.image.version": bundle.version},
    })
    .to_string();
    net.retry_to("push", &what, || registry.put_manifest(repository, tag, manifest.as_bytes()))?;
    Ok(to.pinned(Digest::of(manifest)))
}

/// Downloads the bundle into the fetcher's cache, and gives its pinned name and its entry there.
pub fn pull(fetcher: &Fetcher, from: &Address) -> Result<(ImageRef, Stored)> {
    let (registry, image) = (Registry::new(&fetcher.net, from.registry.clone()), &from.image);
    let name = image.digest().map(|it| it.to_string()).or(image.tag().map(str::to_owned));
    let name = name.expect("an address has a tag or a digest");
    let (bytes, claimed) = fetcher.net.retry(&from.to_string(), || {
        let (body, claimed) = registry.manifest(image.repository(), &name)?;
        Ok((body.read_to_limit(MAX_DOCUMENT)?, claimed))
    })?;
    let found = Digest::of(&bytes);
    if let Some(expected) = image.digest().or(claimed).filter(|expected| *expected != found) {
        let message = format!("the manifest of {from} should be {expected}, but is {found}");
        return Err(Error::untrusted(message).hint("push the bundle again"));
    }
    let (digest, size) = layer_of(&bytes).ok_or_else(|| {
        Error::usage(format!("{from} is not a sealift bundle: it has no one layer of {LAYER_TYPE}"))
            .hint("give an address that `sealift push` printed")
    })?;
    let wanted = Wanted { label: &image.name(), origin: &from.registry, digest, limit: size };
    let stored =
        fetcher.fetch(&wanted, |offset| registry.blob(image.repository(), digest, offset))?;
    Ok((from.pinned(found), stored))
}

fn layer_of(manifest: &[u8]) -> Option<(Digest, u64)> {
    let manifest: Value = serde_json::from_slice(manifest).ok()?;
    let layers =
        manifest["layers"].as_array()?.iter().filter(|layer| layer["mediaType"] == LAYER_TYPE);
    let [layer] = Vec::from_iter(layers)[..] else { return None };
    Some((layer["digest"].as_str()?.parse().ok()?, layer["size"].as_u64()?))
}

//! An rpm's own signature, for repositories whose index has none. The signature covers the header,
//! and the header gives the package's name, its version and the digest of its payload.

use std::io::Read;

use sealift_bundle::{measure, rpm};
use sealift_manifests::{Digest, Error, Result};
use sealift_packages::Entry;

use super::openpgp::{Keyring, Signer};

/// In the signature header. The second also holds EdDSA and ECDSA signatures.
const RSA_HEADER: usize = 268;
const DSA_HEADER: usize = 267;

const NAME: usize = 1000;
const VERSION: usize = 1001;
const RELEASE: usize = 1002;
const EPOCH: usize = 1003;
const ARCH: usize = 1022;
const PAYLOAD_SHA256: usize = 5092;

/// Checks that `package` is the one that `entry` describes, as a pinned key signed it.
pub fn verify(keyring: &Keyring, entry: &Entry, mut package: impl Read) -> Result<Signer> {
    let wrong = |cause: String| {
        Error::failed(cause).hint("use another mirror, or a repository that signs its repomd.xml")
    };
    let (signatures, header) =
        rpm::headers(&mut package).map_err(|cause| wrong(cause.to_string()))?;
    let signature = signatures.binary(RSA_HEADER).or(signatures.binary(DSA_HEADER));
    let signer = keyring
        .verify(signature.ok_or_else(|| wrong("it is not signed".into()))?, header.bytes())?;

    let text = |tag| header.text(tag).unwrap_or_default();
    let epoch = header.number(EPOCH).filter(|epoch| *epoch > 0).map(|epoch| format!("{epoch}:"));
    let version = format!("{}{}-{}", epoch.unwrap_or_default(), text(VERSION), text(RELEASE));
    if (text(NAME), &version, text(ARCH)) != (&entry.name, &entry.version, &entry.arch) {
        return Err(wrong(format!("it is really {} {version} for {}", text(NAME), text(ARCH))));
    }
    let signed = Digest::from_hex(text(PAYLOAD_SHA256))
        .map_err(|_| wrong("its header has no SHA-256 of its payload".into()))?;
    if measure(package).map_err(|cause| wrong(cause.to_string()))?.digest != signed {
        return Err(wrong("its payload changed after it was signed".into()));
    }
    Ok(signer)
}

//! Whose signature is enough.

use sealift_manifests::{Error, Result, text};

use crate::PublicKey;

/// Accepts what any one of its keys has signed.
#[derive(Debug, Clone)]
pub struct TrustPolicy {
    keys: Vec<PublicKey>,
}

impl TrustPolicy {
    /// Trusts each of `keys`.
    pub fn any_of(keys: Vec<PublicKey>) -> Self {
        Self { keys }
    }

    /// Returns the trusted keys among `signers`, or an error if they are not enough.
    pub fn accept(&self, signers: &[PublicKey]) -> Result<Vec<PublicKey>> {
        let trusted: Vec<_> =
            self.keys.iter().filter(|key| signers.contains(key)).cloned().collect();
        if !trusted.is_empty() {
            return Ok(trusted);
        }
        let known = match &self.keys[..] {
            [] => "no key is trusted yet".to_owned(),
            keys => format!("trusted: {}", text::list(keys)),
        };
        Err(Error::untrusted(format!("its signer {} is not trusted ({known})", text::list(signers))).hint(
            "compare that fingerprint with the builder's, then run `sealift-node trust add KEY.pub` or pass --trust KEY.pub",
        ))
    }
}

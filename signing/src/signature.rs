//! SSHSIG signatures. Guards against a signature made for another purpose, and against the weak
//! keys and malleable signatures that lenient ed25519 verification lets through.

use sealift_manifests::{Error, Result};
use ssh_key::{HashAlg, LineEnding, SshSig};

use crate::{PublicKey, SigningKey};

/// The SSHSIG namespace: `ssh-keygen -Y verify -n sealift`.
pub const NAMESPACE: &str = "sealift";

/// A signature, with the key that claims to have made it.
pub struct Signature(SshSig);

impl SigningKey {
    /// Signs `message`. The same key and message give the same signature.
    pub fn sign(&self, message: &[u8]) -> Signature {
        Signature(
            self.0
                .sign(NAMESPACE, HashAlg::Sha512, message)
                .expect("an unencrypted ed25519 key signs"),
        )
    }
}

impl Signature {
    /// Reads a `.sig` file.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        SshSig::from_pem(bytes)
            .map(Self)
            .map_err(|cause| Error::untrusted(format!("not an SSH signature: {cause}")))
    }

    /// The content of the `.sig` file.
    pub fn to_pem(&self) -> String {
        self.0.to_pem(LineEnding::LF).expect("a signature always encodes")
    }

    /// Returns the key that signed `message`. Whether to trust it is for a [`crate::TrustPolicy`] to say.
    pub fn signer_of(&self, message: &[u8]) -> Result<PublicKey> {
        if self.0.namespace() != NAMESPACE {
            return Err(Error::untrusted(format!(
                "it was made for {:?}, not {NAMESPACE:?}",
                self.0.namespace()
            )));
        }
        let key = PublicKey::new(self.0.public_key().clone().into())
            .map_err(|error| Error::untrusted(error.message))?;
        let check = || {
            let signed = SshSig::signed_data(NAMESPACE, self.0.hash_alg(), message).ok()?;
            let signature = ed25519_dalek::Signature::from_slice(self.0.signature_bytes()).ok()?;
            ed25519_dalek::VerifyingKey::from_bytes(&key.point)
                .ok()?
                .verify_strict(&signed, &signature)
                .ok()
        };
        check().ok_or_else(|| Error::untrusted("the signature does not match what it signs"))?;
        Ok(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_its_own_message_only() {
        let key = SigningKey::from_seed([1; 32], "");
        let signature = Signature::parse(key.sign(b"a").to_pem().as_bytes()).unwrap();
        assert_eq!(signature.signer_of(b"a").unwrap(), key.public());
        assert!(signature.signer_of(b"b").is_err());
    }

    #[test]
    fn a_signature_from_another_namespace_is_refused() {
        let key = SigningKey::from_seed([1; 32], "");
        let signature = Signature(key.0.sign("git", HashAlg::Sha512, b"a").unwrap());
        assert!(signature.signer_of(b"a").unwrap_err().message.contains("\"git\""));
    }
}

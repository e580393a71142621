//! OpenPGP signatures. Guards against one by a key that is not pinned, not bound to a pinned one,
//! revoked, or had expired when it signed, and against text that lies outside what was signed.

use jiff::Timestamp;
use pgp::composed::{
    CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey,
};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::{KeyDetails, Tag, VerifyingKey};
use sealift_manifests::repository::Fingerprint;
use sealift_manifests::{Error, Result, text};

/// The parser of a broken stream may give errors without end.
const MAX_OBJECTS: usize = 4096;
const CHANGED: &str = "the file changed after it was signed: if the mirror is in mid-update, try again later; else use another mirror";
const NEW_KEY: &str = "get the publisher's current key, and give it as `key`";

/// The fingerprint of the primary key behind a good signature.
pub type Signer = String;

/// The keys that may sign one repository.
pub struct Keyring(Vec<SignedPublicKey>);

impl Keyring {
    /// Reads keys, armored or binary. With `pins`, only those count.
    pub fn parse(bytes: &[u8], pins: &[Fingerprint]) -> Result<Self> {
        let all: Vec<SignedPublicKey> = objects(bytes, "PUBLIC KEY BLOCK").map_err(|cause| {
            Error::failed(format!("it holds no OpenPGP public key{cause}"))
                .hint("give what `gpg --export` writes, with or without --armor")
        })?;
        let is_pinned = |key: &SignedPublicKey| pins.iter().any(|pin| pin.to_string() == name(key));
        let (keys, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|key| pins.is_empty() || is_pinned(key));
        if keys.is_empty() {
            let (found, pins) = (text::list(others.iter().map(name)), text::list(pins));
            return Err(Error::failed(format!("it holds the key {found}, and not the pinned {pins}"))
                .hint("check the fingerprint with the publisher; a mirror that signs anew needs its own `key`"));
        }
        Ok(Self(keys))
    }

    /// Checks a cleartext signature, and returns the text that it covers and its key.
    pub fn open(&self, message: &[u8]) -> Result<(String, Signer)> {
        let (message, _) = CleartextSignedMessage::from_armor(message).map_err(|_| {
            Error::failed("it is not one OpenPGP cleartext message, with nothing before or after")
                .hint("check the repository's address; a proxy's login page can cause this too")
        })?;
        let signed = message.signed_text();
        let signer = self.check(message.signatures(), signed.as_bytes())?;
        Ok((signed.replace("\r\n", "\n") + "\n", signer))
    }

    /// Checks a detached signature.
    pub fn verify(&self, signature: &[u8], data: &[u8]) -> Result<Signer> {
        let signatures: Vec<DetachedSignature> =
            objects(signature, "SIGNATURE").map_err(|cause| {
                Error::failed(format!("its signature is not an OpenPGP signature{cause}"))
                    .hint("check the repository's address; a proxy's login page can cause this too")
            })?;
        self.check(&Vec::from_iter(signatures.into_iter().map(|own| own.signature)), data)
    }

    /// One good signature is enough: archives sign with their old and their new key at once.
    fn check(&self, signatures: &[Signature], data: &[u8]) -> Result<Signer> {
        let mut fault = None;
        for (signature, key) in signatures.iter().flat_map(|s| self.0.iter().map(move |k| (s, k))) {
            let primary = made(signature, &key.primary_key, data).map(|made| made.map(|()| None));
            let subkeys = key.public_subkeys.iter().filter_map(|subkey| {
                Some(made(signature, &subkey.key, data)?.map(|()| Some(subkey)))
            });
            for made in primary.into_iter().chain(subkeys) {
                match made.and_then(|subkey| self.is_valid(key, subkey, time_of(signature))) {
                    Ok(()) => return Ok(name(key)),
                    Err(error) => fault = fault.or(Some(error)),
                }
            }
        }
        Err(fault.unwrap_or_else(|| {
            let (signers, ours) = (signatures.iter().map(issuer), self.0.iter().map(name));
            Error::failed(format!(
                "it is signed by the key {}, and not by the pinned {}",
                text::list(signers),
                text::list(ours)
            ))
            .hint("if the publisher has a new key, or the mirror signs anew, check that key and give it as `key`")
        }))
    }

    /// Only what the key says about itself counts, since its file may come from the repository.
    /// Its expiry is held against the time of the signature: a repository that gets no more
    /// releases is never signed again, and keeps its old copy of the key.
    fn is_valid(
        &self,
        key: &SignedPublicKey,
        subkey: Option<&SignedPublicSubKey>,
        signed: Timestamp,
    ) -> Result<()> {
        let (primary, label) = (&key.primary_key, format!("the key {}", name(key)));
        let copies = self.0.iter().filter(|other| name(other) == name(key));
        let mut revocations = copies.flat_map(|copy| &copy.details.revocation_signatures);
        if revocations.any(|signature| signature.verify_key(primary).is_ok()) {
            return Err(Error::failed(format!("{label} is revoked")).hint(NEW_KEY));
        }
        let certified = key.details.users.iter().flat_map(|user| {
            (user.signatures.iter())
                .filter(|own| own.typ() != Some(SignatureType::CertRevocation))
                .filter(|own| own.verify_certification(primary, Tag::UserId, &user.id).is_ok())
        });
        // Debian's direct signatures name revokers, and say nothing of expiry.
        let direct = (key.details.direct_signatures.iter())
            .filter(|own| own.key_expiration_time().is_some() || key.details.users.is_empty())
            .filter(|own| own.verify_key(primary).is_ok());
        is_current(&label, primary, certified.chain(direct), signed)?;

        let Some(SignedPublicSubKey { key: subkey, signatures }) = subkey else { return Ok(()) };
        let label = format!("the subkey {} of {label}", name(subkey));
        let bound =
            signatures.iter().filter(|own| own.verify_subkey_binding(primary, subkey).is_ok());
        if bound.clone().any(|own| own.typ() == Some(SignatureType::SubkeyRevocation)) {
            return Err(Error::failed(format!("{label} is revoked")).hint(NEW_KEY));
        }
        let agrees = |back: &Signature| back.verify_primary_key_binding(subkey, primary).is_ok();
        let signing = |own: &&Signature| {
            own.key_flags().sign() && own.embedded_signature().is_some_and(agrees)
        };
        is_current(&label, subkey, bound.filter(signing), signed)
    }
}

/// Whether `key` made `signature` over `data`. `None` if the signature names another key.
fn made(signature: &Signature, key: &impl VerifyingKey, data: &[u8]) -> Option<Result<()>> {
    let is_named = signature.issuer_key_id().contains(&&key.legacy_key_id())
        || signature.issuer_fingerprint().contains(&&key.fingerprint());
    let wrong = |cause: String, hint| {
        Err(Error::failed(format!("its signature by the key {} {cause}", name(key))).hint(hint))
    };
    let lifetime = signature.signature_expiration_time().and_then(|time| time.as_secs());
    is_named.then(|| match signature.hash_alg() {
        Some(weak @ (HashAlgorithm::Md5 | HashAlgorithm::Sha1 | HashAlgorithm::Ripemd160)) => {
            wrong(
                format!("uses {weak}, which can be forged"),
                "ask the publisher to sign with SHA-256",
            )
        }
        _ if signature.verify(key, data).is_err() => wrong("does not match it".into(), CHANGED),
        _ => match signature.created().and_then(|made| end_of(made.as_secs(), lifetime)) {
            Some(end) if end <= Timestamp::now() => {
                wrong(format!("expired on {end}"), "use a mirror that is up to date")
            }
            _ => Ok(()),
        },
    })
}

/// The newest of a key's own signatures says when it ends.
fn is_current<'a>(
    label: &str,
    key: &impl KeyDetails,
    signatures: impl Iterator<Item = &'a Signature>,
    signed: Timestamp,
) -> Result<()> {
    let Some(newest) = signatures.max_by_key(|own| own.created().map(|time| time.as_secs())) else {
        return Err(Error::failed(format!("{label} lacks a valid self-signature")).hint(NEW_KEY));
    };
    match end_of(key.created_at().as_secs(), newest.key_expiration_time().and_then(|t| t.as_secs()))
    {
        Some(end) if end <= signed => {
            let message = format!("{label} expired on {end}, before it signed this on {signed}");
            Err(Error::failed(message).hint(NEW_KEY))
        }
        _ => Ok(()),
    }
}

fn end_of(start: u32, lifetime: Option<u32>) -> Option<Timestamp> {
    Timestamp::from_second(i64::from(start) + i64::from(lifetime?)).ok()
}

/// When a signature says that it was made, in the part of it that is signed.
fn time_of(signature: &Signature) -> Timestamp {
    let made =
        signature.created().and_then(|made| Timestamp::from_second(made.as_secs().into()).ok());
    made.unwrap_or_else(Timestamp::now)
}

fn name(key: &impl KeyDetails) -> String {
    format!("{:X}", key.fingerprint())
}

fn issuer(signature: &Signature) -> String {
    let long = signature.issuer_fingerprint().first().map(|own| format!("{own:X}"));
    let short = || Some(signature.issuer_key_id().first()?.to_string().to_uppercase());
    long.or_else(short).unwrap_or_else(|| "(unnamed)".to_owned())
}

/// At least one object, from binary packets or from any number of armored blocks with text between
/// them. One that cannot be read is passed over, so that a keyring may hold keys of newer kinds.
fn objects<T: Deserializable>(bytes: &[u8], block: &str) -> Result<Vec<T>, String> {
    let mut read = Vec::new();
    // A packet's first byte has its top bit set; so has a byte order mark's.
    if let [0x80..0xef, ..] = bytes {
        T::from_bytes_many(bytes)
            .into_iter()
            .for_each(|objects| read.extend(objects.take(MAX_OBJECTS)));
    } else {
        let text = text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
        // No-break spaces and indentation come with a key that was copied from a page.
        let text = text.replace('\u{a0}', " ");
        let text = String::from_iter(text.lines().flat_map(|line| [line.trim(), "\n"]));
        let begin = format!("-----BEGIN PGP {block}-----");
        for rest in text.split(&begin).skip(1) {
            match T::from_string_many(&format!("{begin}{rest}")) {
                Ok((objects, _)) => read.extend(objects.take(MAX_OBJECTS)),
                Err(cause) => read.push(Err(cause)),
            }
        }
    }
    let damaged = read.iter().any(Result::is_err);
    let objects = Vec::from_iter(read.into_iter().flatten());
    match (objects.is_empty(), damaged) {
        (false, _) => Ok(objects),
        (true, true) => Err(" that is whole and of a known kind".to_owned()),
        (true, false) => Err(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use sealift_manifests::systems::KNOWN;

    use super::super::remote::BUILT_IN_KEYS;
    use super::*;

    #[test]
    fn every_pinned_key_is_built_in_and_signs_itself() {
        let pins = Vec::from_iter(KNOWN.values().flat_map(|system| system.keys.clone()));
        let ring = Keyring::parse(BUILT_IN_KEYS, &pins).unwrap();
        for pin in pins {
            let key = ring.0.iter().find(|key| name(*key) == pin.to_string()).unwrap();
            assert_eq!(ring.is_valid(key, None, Timestamp::UNIX_EPOCH), Ok(()));
        }
    }
}

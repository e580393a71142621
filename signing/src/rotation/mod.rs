//! The chain of key rotations, after TUF's root role. Guards against a rotation that the old keys
//! or the new did not sign, and against one that is dropped, moved or taken from another chain.
//!
//! A bundle's chain is read before any signature is trusted, so all in it has a limit.

mod document;

pub use document::{Change, KeySet, Rotation};
use sealift_manifests::{Error, Result, text};
use serde::{Deserialize, Serialize};

use crate::{Adopted, MAX_SIGNATURES, Message, PublicKey, Signature};

/// The SSHSIG namespace, so that no signature of a bundle can pass for one of a rotation.
pub const NAMESPACE: &str = "sealift-rotation";
/// The limit on the whole file, which bounds the work of checking it.
pub const MAX_SIZE: u64 = 512 << 10;
/// The most keys in one set.
pub const MAX_KEYS: usize = 32;
/// The most keys that a chain can revoke.
pub const MAX_REVOKED: usize = 256;

const FORMAT: u32 = 1;

/// A chain in which every signature is right, and every rotation has both its quorums. That says
/// nothing of whose chain it is: [`crate::TrustPolicy::follow`] does.
#[derive(Debug, Clone)]
pub struct Rotations(Draft);

/// A chain whose newest rotation may still lack signatures. It is never empty.
#[derive(Debug, Clone)]
pub struct Draft(File);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: u32,
    rotations: Vec<Signed>,
}

/// A rotation, and its signatures.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    pub rotation: Rotation,
    signatures: Vec<Signature>,
    #[serde(skip)]
    signers: Vec<PublicKey>,
}

impl Rotations {
    /// Reads and checks `rotations.json`, of at most [`MAX_SIZE`].
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Draft::parse(bytes)?.finish()
    }

    /// Oldest first.
    pub fn all(&self) -> &[Signed] {
        &self.0.0.rotations
    }

    /// The rotation that names today's keys.
    pub fn newest(&self) -> &Rotation {
        &self.0.newest().rotation
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_bytes()
    }
}

impl Draft {
    /// A chain of one rotation, which nobody has signed.
    pub fn new(first: Rotation) -> Self {
        Self(File { format: FORMAT, rotations: vec![Signed::by_nobody(first)] })
    }

    /// Like [`Rotations::parse`], but for the quorums of the newest rotation.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        if bytes.len() as u64 > MAX_SIZE {
            return Err(Error::untrusted(format!(
                "it is over the limit of {}",
                text::size(MAX_SIZE)
            )));
        }
        let text = text::decode(bytes).map_err(|error| Error::untrusted(error.message))?;
        let unreadable = |cause| Error::untrusted(format!("not a file of key rotations: {cause}"));
        let Header { format } = serde_json::from_str(&text).map_err(unreadable)?;
        if format != FORMAT {
            return Err(Error::untrusted(format!(
                "it has format {format}, and this program reads format {FORMAT}"
            ))
            .hint("use a newer release of sealift"));
        }
        let File { rotations, .. } = serde_json::from_str(&text).map_err(unreadable)?;
        let mut checked = Vec::<Signed>::new();
        for Signed { rotation, signatures, .. } in rotations {
            let (before, about) = (checked.last(), format!("rotation {}", checked.len() + 1));
            before.map_or(Ok(()), Signed::check_quorums)?;
            rotation.check().map_err(|cause| Error::untrusted(cause).about(&about))?;
            if !rotation.follows(before.map(|signed| &signed.rotation)) {
                return Err(Error::untrusted(format!(
                    "{about} does not follow from those before it"
                )));
            }
            let mut signed = Signed::by_nobody(rotation);
            if signed.add(signatures).map_err(|error| error.about(&about))?.contains(&false) {
                return Err(Error::untrusted(format!("{about} has two signatures by one key")));
            }
            checked.push(signed);
        }
        if checked.is_empty() {
            return Err(Error::untrusted("it holds no rotation"));
        }
        Ok(Self(File { format, rotations: checked }))
    }

    /// The rotation that is open to signatures.
    pub fn newest(&self) -> &Signed {
        self.0.rotations.last().expect("a chain is never empty")
    }

    /// Adds a signature of the newest rotation. Returns whether its key had not signed yet.
    pub fn attach(&mut self, signature: Signature) -> Result<bool> {
        let newest = self.0.rotations.last_mut().expect("a chain is never empty");
        Ok(newest.add(vec![signature])?[0])
    }

    /// Appends a rotation, once the newest has its signatures.
    pub fn rotate(&mut self, change: &Change) -> Result<()> {
        self.newest().check_quorums()?;
        let next = self.newest().rotation.next(change)?;
        self.0.rotations.push(Signed::by_nobody(next));
        Ok(())
    }

    /// Fails unless the newest rotation has both its quorums.
    pub fn finish(self) -> Result<Rotations> {
        self.newest().check_quorums()?;
        Ok(Rotations(self))
    }

    /// The file.
    pub fn to_bytes(&self) -> Vec<u8> {
        to_json(&self.0)
    }
}

impl Signed {
    fn by_nobody(rotation: Rotation) -> Self {
        Self { rotation, signatures: Vec::new(), signers: Vec::new() }
    }

    /// Returns for each signature whether its key is a new signer.
    fn add(&mut self, signatures: Vec<Signature>) -> Result<Vec<bool>> {
        if self.signatures.len() + signatures.len() > MAX_SIGNATURES {
            return Err(Error::untrusted(format!(
                "it has more than the limit of {MAX_SIGNATURES} signatures"
            )));
        }
        let bytes = self.rotation.to_bytes();
        let message = Message::new(NAMESPACE, &bytes);
        let add = |signature| {
            let signer = message.signer(&signature)?;
            let is_new = !self.signers.contains(&signer);
            if is_new {
                self.signers.push(signer);
                self.signatures.push(signature);
            }
            Ok(is_new)
        };
        signatures.into_iter().map(add).collect()
    }

    /// The keys whose signatures it has.
    pub fn signers(&self) -> &[PublicKey] {
        &self.signers
    }

    pub(crate) fn adopted(&self) -> Adopted {
        Adopted { serial: self.rotation.serial, digest: self.rotation.digest() }
    }

    /// For each quorum that it lacks, who can still sign.
    pub fn lacking(&self) -> Vec<String> {
        let sets = [("old", &self.rotation.from), ("new", &self.rotation.to)];
        let lacking = sets.into_iter().filter_map(|(which, set)| {
            let (count, absent) = set.lacking(&self.signers);
            (count > 0).then(|| format!("{count} more of the {which} keys: {}", text::list(absent)))
        });
        lacking.collect()
    }

    fn check_quorums(&self) -> Result<()> {
        match &self.lacking()[..] {
            [] => Ok(()),
            lacking => Err(Error::untrusted(format!(
                "rotation {} must be signed by {}",
                self.rotation.serial,
                lacking.join("; and by ")
            ))
            .hint("have the file of rotations signed with `sealift sign FILE --key KEY`")),
        }
    }
}

fn to_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(value).expect("every key of a rotation is a string");
    bytes.push(b'\n');
    bytes
}

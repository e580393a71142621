//! Keys, signatures and trust. Everything is in OpenSSH's formats, so `ssh-keygen` can check it too.

pub mod agent;
mod key;
pub mod rotation;
mod signature;
mod trust;

pub use key::{PublicKey, SigningKey};
pub use rotation::Rotations;
pub use signature::{Message, NAMESPACE, Signature, Signer};
pub use trust::{Adopted, TrustPolicy};

/// The size over which a file is not taken for a key.
pub const MAX_KEY_SIZE: u64 = 64 << 10;
/// The size over which a file is not taken for a signature.
pub const MAX_SIGNATURE_SIZE: u64 = 16 << 10;
/// The most signatures that one document may have.
pub const MAX_SIGNATURES: usize = 32;

//! Keys, signatures and trust. Everything is in OpenSSH's formats, so `ssh-keygen` can check it too.

mod key;
mod signature;
mod trust;

pub use key::{PublicKey, SigningKey};
pub use signature::{NAMESPACE, Signature};
pub use trust::TrustPolicy;

/// The size over which a file is not taken for a key.
pub const MAX_KEY_SIZE: u64 = 64 << 10;

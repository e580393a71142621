//! Keys, signatures and trust. Everything is in OpenSSH's formats, so `ssh-keygen` can check it too.

mod key;
mod signature;
mod trust;

pub use key::{PublicKey, SigningKey};
pub use signature::{NAMESPACE, Signature};
pub use trust::TrustPolicy;

//! Reading certificates and private keys.

pub mod private_key;
pub mod x509;

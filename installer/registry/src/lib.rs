//! The OCI distribution protocol, from both ends. See `docs/registries.md`.

pub mod documents;
mod names;
pub mod push;
pub mod serve;

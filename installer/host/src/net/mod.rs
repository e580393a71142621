//! What the registry, the agent and the certificates share of TLS and HTTP.

pub mod http_client;
mod timed;

pub use sealift_tls::pem;
pub use timed::Timed;

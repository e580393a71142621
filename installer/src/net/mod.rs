//! What the registry, the agent and the certificates share of TLS and HTTP.

pub mod http_client;
pub mod pem;
mod timed;

pub use timed::Timed;

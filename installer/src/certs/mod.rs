//! `sealift-node certs`: listing and renewing certificates, and replacing their CAs. See
//! `docs/certificates.md`.

pub mod call;
pub mod change;
mod discover;
pub mod fleet;
pub mod import;
pub mod inventory;
pub mod issue;
mod key;
pub mod neighbours;
mod pair;
pub mod place;
pub mod publish;
pub mod reload;
pub mod renewal;
pub mod report;
pub mod requests;
pub mod rescue;
pub mod rotation;
pub mod served;
pub mod survey;
pub mod turn;
mod x509;

use std::fmt;

pub use key::PrivateKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use x509::{Certificate, Profile};

/// What one node does with its certificates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CertsStep {
    Renew,
    Import,
    /// Makes the new CAs, and offers them to the other nodes.
    CreateCas,
    /// Brings the node to this stage of a rotation.
    Reach(rotation::Stage),
    /// Brings the cluster's objects to the end of this phase.
    Publish(rotation::Phase),
}

impl fmt::Display for CertsStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use rotation::{Phase, Stage};
        f.write_str(match self {
            Self::Renew => "renew certificates",
            Self::Import => "import certificates",
            Self::CreateCas => "create the new CAs",
            Self::Reach(Stage::Received) => "fetch the new CAs",
            Self::Reach(Stage::Trusting) => "trust the old and the new CAs",
            Self::Reach(Stage::Reissued) => "reissue certificates",
            Self::Reach(Stage::Dropped) => "drop the old CAs",
            Self::Publish(Phase::Trust) => "publish the old and the new CAs",
            Self::Publish(Phase::Reissue) => "record that certificates are reissued",
            Self::Publish(Phase::Drop) => "publish the new CAs alone",
        })
    }
}

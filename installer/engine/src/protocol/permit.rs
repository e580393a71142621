//! What the agent lets a leader that it has started do. The Lease's pause holds as well.

use jiff::Timestamp;
use sealift_host::Host;
use sealift_manifests::Error;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Permit {
    /// Nodes may start. It runs out, so that an agent that has died keeps no window open.
    Until(Timestamp),
    /// No node starts.
    Hold,
    /// No node starts, and the run ends once none is under way.
    Stop,
}

impl Permit {
    /// Names the file that holds it. An older agent writes that file for a newer installer.
    pub const VARIABLE: &str = "SEALIFT_LEAVE";
    pub const UNLIMITED: Self = Self::Until(Timestamp::MAX);

    /// As it stands now: one that has run out, or cannot be read, is [`Self::Hold`].
    pub fn of(host: &Host) -> Self {
        let Some(path) = std::env::var_os(Self::VARIABLE) else { return Self::UNLIMITED };
        Self::parse(&std::fs::read(path).unwrap_or_default(), host.system.now())
    }

    pub fn parse(bytes: &[u8], now: Timestamp) -> Self {
        match serde_json::from_slice(bytes) {
            Ok(Self::Until(end)) if end <= now => Self::Hold,
            read => read.unwrap_or(Self::Hold),
        }
    }
}

pub(super) fn stopped() -> Error {
    Error::failed("stopped between nodes, since the resource no longer asks for this run")
        .hint("apply it again, or run the command by hand, to finish")
}

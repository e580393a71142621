//! How far back a node can go, as the operator is told.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_host::Host;
use sealift_manifests::{Result, Version};
use sealift_this_node::backup::{self, Backup};
use sealift_this_node::etcd::snapshot::Snapshot;
use serde::Serialize;

/// A state that `rollback --hop` can return to.
#[derive(Debug, Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WayBack {
    pub before_hop: Version,
    /// What the node had then.
    pub version: Version,
    #[schemars(with = "String")]
    pub taken: Timestamp,
}

impl WayBack {
    /// Oldest first.
    pub fn all(host: &Host) -> Result<Vec<Self>> {
        let of = |it: &Backup| {
            // The snapshot comes before the drain, and what is lost counts from then.
            let snapshot = Snapshot::load(host, &backup::directory(it.hop)).ok().flatten();
            let taken = snapshot.map_or(it.taken, |snapshot| snapshot.taken);
            Self { before_hop: it.hop, version: it.version(), taken }
        };
        Ok(Backup::all(host)?.iter().map(of).collect())
    }
}

impl fmt::Display for WayBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { before_hop, version, taken } = self;
        write!(
            f,
            "to return to {version}, undo the hop after it: `rollback --hop {before_hop}` (as of {taken:.0})"
        )
    }
}

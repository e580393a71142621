//! What the control-plane nodes write into a resource.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, NodeName};

/// How far the work is. The control-plane nodes write it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: u64,
    /// Rises each time that the work begins anew.
    pub attempt: u32,
    /// Stands for the spec of this attempt.
    pub spec_digest: String,
    pub phase: Phase,
    /// One word for why it is in this phase.
    pub reason: String,
    pub message: String,
    /// How many nodes are done, of how many.
    pub progress: String,
    /// When the phase or a node last changed.
    pub changed_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleId>,
    /// What a dry run would do.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub plan: String,
    /// What a dry run found in the way, or what a renewal has left for an external CA.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeStatus>,
    /// Progressing, Complete and Failed.
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    // Another resource has the turn.
    #[default]
    Pending,
    // Each node checks the spec, and gets and verifies the bundle.
    Preparing,
    // It is prepared, and paused or outside its window.
    Waiting,
    Running,
    // The nodes under way are being finished, and no other starts.
    Stopping,
    Succeeded,
    Failed,
}

impl Phase {
    /// Only one resource at a time is in such a phase.
    pub fn has_the_turn(self) -> bool {
        matches!(self, Self::Preparing | Self::Running | Self::Stopping)
    }

    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// The bundle that the nodes have agreed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BundleId {
    #[schemars(with = "String")]
    pub digest: Digest,
    /// Of its file, in bytes.
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    #[schemars(with = "String")]
    pub name: NodeName,
    pub state: NodeState,
    /// The version of its kubelet.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kubelet: String,
    /// The step under way, or what went wrong.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Where other nodes can get the bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serves_at: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeState {
    // Its agent has not answered.
    #[default]
    Unknown,
    Fetching,
    Prepared,
    Running,
    Succeeded,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// The name that skipChecks takes.
    pub check: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub message: String,
    pub remedy: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: u64,
    pub last_transition_time: String,
}

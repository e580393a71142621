//! What the planner is given: the cluster as observed, and the operator's wishes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

use sealift_manifests::{Digest, NodeName, Version};
use serde::{Deserialize, Serialize};

use super::{AddonState, StackedEtcd, Step, configuration::Owed};

/// The cluster, or as much of it as a worker can see.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClusterState {
    /// What `kubeadm upgrade apply` last recorded.
    pub configured: Version,
    /// Sorted by name.
    pub nodes: Vec<NodeState>,
    /// CoreDNS or kube-proxy is not as it should be at the control plane's present version.
    pub kubeadm_addons_owed: bool,
    /// The addons that sealift has applied, by name.
    pub addons: BTreeMap<String, AddonState>,
    pub configuration: Owed,
    /// It has no members if etcd is external, or in a plan for one node.
    pub etcd: StackedEtcd,
    /// Workers can take a lone control-plane node's pods as they are, before CoreDNS is updated.
    pub can_drain_early: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeState {
    pub name: NodeName,
    /// As the Node reports it: `linux/amd64`.
    pub platform: String,
    /// The oldest and the newest of its control plane components, if it is a control plane.
    pub control_plane: Option<(Version, Version)>,
    pub kubelet: Version,
    pub ready: bool,
    /// A drain has begun, and the uncordon is still owed.
    pub draining: bool,
    pub progress: Progress,
}

/// What only a node's own journal knows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// A step that began and did not succeed.
    pub unfinished: Option<Step>,
    /// The last version whose kubeadm finished here.
    pub configured: Option<Version>,
    /// Stands for the files and extra packages that were last installed here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extras: Option<Digest>,
    /// Stands for the addons' images that were last staged here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addon_images: Option<Digest>,
    /// How far a rotation of the CAs has come here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_rotation: Option<crate::certs::rotation::Mark>,
    /// Stands for the configuration that was last applied here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub configuration: Option<Digest>,
}

/// How workers are to be upgraded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rollout {
    pub max_unavailable: MaxUnavailable,
    /// The only workers whose kubelets to upgrade. `None` is all of them.
    pub only: Option<BTreeSet<NodeName>>,
    pub canaries: BTreeSet<NodeName>,
    /// Swap workers' kubelets in as few hops as the skew policy allows.
    pub drain_once: bool,
    /// Leave out workers that are not Ready. They catch up in a later run.
    pub skip_not_ready: bool,
    /// The control plane that applies addons. `None` is the first.
    pub applier: Option<NodeName>,
}

/// How many workers may be out of service at once: `3`, or `10%`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaxUnavailable {
    Count(usize),
    Percent(usize),
}

impl Default for MaxUnavailable {
    fn default() -> Self {
        Self::Count(1)
    }
}

impl MaxUnavailable {
    /// Rounds down, but never to zero.
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => workers * percent / 100,
        }
        .max(1)
    }
}

impl FromStr for MaxUnavailable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (None, Ok(count @ 1..)) => Ok(Self::Count(count)),
            _ => Err("expected a number from 1, or a share from 1% to 100%"),
        }
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl NodeState {
    pub fn is_worker(&self) -> bool {
        self.control_plane.is_none()
    }
}

impl Rollout {
    /// Whether the operator's choice of workers has this node. Control planes are always chosen.
    pub fn chooses(&self, node: &NodeState) -> bool {
        !node.is_worker() || self.only.as_ref().is_none_or(|only| only.contains(&node.name))
    }

    /// Whether the run goes on without this node.
    pub fn skips(&self, node: &NodeState) -> bool {
        let is_windows = sealift_manifests::platform::is_windows(&node.platform);
        (self.skip_not_ready && !node.ready || is_windows) && node.is_worker()
    }
}

impl ClusterState {
    /// A cluster of whose addons nothing is known.
    pub fn new(configured: Version, nodes: Vec<NodeState>) -> Self {
        Self {
            configured,
            nodes,
            kubeadm_addons_owed: false,
            addons: BTreeMap::new(),
            configuration: Owed::default(),
            etcd: StackedEtcd::default(),
            can_drain_early: false,
        }
    }

    /// The version that every control plane has reached.
    pub fn control_plane_floor(&self) -> Version {
        self.nodes
            .iter()
            .filter_map(|node| Some(node.control_plane?.0))
            .fold(self.configured, Version::min)
    }

    pub fn workers(&self) -> usize {
        self.nodes.iter().filter(|node| node.is_worker()).count()
    }

    pub fn node(&self, name: &NodeName) -> Option<&NodeState> {
        self.nodes.binary_search_by(|node| node.name.cmp(name)).ok().map(|index| &self.nodes[index])
    }
}

//! The steps of an upgrade. A step is a name, never a command: each node knows for itself what it
//! means, and does it from the bundle that it verified.

use std::fmt;

use schemars::JsonSchema;
use sealift_manifests::Version;
use serde::{Deserialize, Serialize};

/// One thing done to one node. Every step can be run again after being cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", content = "version", rename_all = "camelCase")]
pub enum Step {
    /// Binaries into the store, images into the runtime.
    Stage,
    /// The spec's files and extra packages.
    Extras,
    /// An etcd snapshot, before the hop to this version.
    Snapshot(Version),
    /// This node's etcd member restarts on the last release of its series, before the hop to this version.
    EtcdBridge(Version),
    /// `kubeadm upgrade apply`.
    UpgradeApply(Version),
    /// `kubeadm upgrade node`.
    UpgradeNode(Version),
    /// The new kubelet is tried against its configuration, and the pre-hook runs.
    Prepare(Version),
    /// Cordon and evict. The conductor does it.
    Drain,
    /// Swap the kubelet, wait until it is healthy, run the post-hook.
    Kubelet(Version),
    /// Undo the cordon, unless it was the user's. The conductor does it.
    Uncordon,
    /// CoreDNS and kube-proxy, once all control planes are at this version. A control plane does it.
    KubeadmAddons(Version),
    /// The addon with this index in the manifest. A control plane does it.
    Addon(usize),
    /// A step of `certs`.
    Certs(crate::certs::CertsStep),
    /// Bring the static pods and the kubelet in line with the configuration, or go back.
    Configure,
    /// Store the configuration in the cluster. A control plane does it.
    StoreConfiguration,
}

impl Step {
    /// Whether the node's own installer does this step.
    pub fn is_done_by_node(self) -> bool {
        !matches!(self, Self::Drain | Self::Uncordon)
    }

    /// The version of the kubeadm that it runs, if it runs one.
    pub fn kubeadm_version(self) -> Option<Version> {
        match self {
            Self::UpgradeApply(version) | Self::UpgradeNode(version) => Some(version),
            _ => None,
        }
    }

    /// Whether a control plane must wait until all others are Ready. A renewal leaves etcd running.
    pub fn risks_the_quorum(self) -> bool {
        use crate::certs::CertsStep::{Import, Renew};
        self.disturbs_the_node() && !matches!(self, Self::Certs(Renew | Import))
    }

    /// Whether anything on the node may stop or restart.
    pub fn disturbs_the_node(self) -> bool {
        !matches!(
            self,
            Self::Stage | Self::KubeadmAddons(_) | Self::Addon(_) | Self::StoreConfiguration
        )
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage => f.write_str("stage"),
            Self::Extras => f.write_str("install files and extra packages"),
            Self::Snapshot(_) => f.write_str("snapshot etcd"),
            Self::EtcdBridge(_) => f.write_str("update etcd within its series"),
            Self::UpgradeApply(version) => write!(f, "kubeadm upgrade apply {version}"),
            Self::UpgradeNode(version) => write!(f, "kubeadm upgrade node ({version})"),
            Self::Prepare(_) => f.write_str("check the new kubelet"),
            Self::Drain => f.write_str("drain"),
            Self::Kubelet(version) => write!(f, "swap the kubelet to {version}"),
            Self::Uncordon => f.write_str("uncordon"),
            Self::KubeadmAddons(_) => f.write_str("update CoreDNS and kube-proxy"),
            Self::Addon(_) => f.write_str("apply the addon"),
            Self::Certs(step) => step.fmt(f),
            Self::Configure => f.write_str("apply the configuration"),
            Self::StoreConfiguration => f.write_str("store the configuration"),
        }
    }
}

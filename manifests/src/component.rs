//! The programs that kubeadm runs from images.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// kubeadm's default `imageRepository`.
pub const DEFAULT_REPOSITORY: &str = "registry.k8s.io";

/// Something that kubeadm runs from an image.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    KubeProxy,
    Coredns,
    Pause,
    Etcd,
}

impl Component {
    /// Every component.
    pub const ALL: [Self; 7] = [
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::KubeProxy,
        Self::Coredns,
        Self::Pause,
        Self::Etcd,
    ];

    /// The last part of its image's repository, and the name of its static pod if it has one.
    pub fn name(self) -> &'static str {
        match self {
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::KubeProxy => "kube-proxy",
            Self::Coredns => "coredns",
            Self::Pause => "pause",
            Self::Etcd => "etcd",
        }
    }

    /// Its image in kubeadm's default repository, with no tag. Only that keeps CoreDNS in a
    /// directory.
    pub fn upstream(self) -> String {
        let directory = if self == Self::Coredns { "coredns/" } else { "" };
        format!("{}/{directory}{self}", crate::component::DEFAULT_REPOSITORY)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

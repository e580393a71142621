//! What a Kubernetes release demands of the cluster that is upgraded to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Minor, Version, text};

/// The demands of one minor, with those of all minors before it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Gates {
    /// kubeadm and the kubelet stop on cgroup v1, unless both are told otherwise.
    pub refuses_cgroup_v1: bool,
    /// The oldest containerd that the kubelet works with.
    pub containerd: Option<Version>,
    /// The oldest external etcd that kubeadm supports.
    pub external_etcd: Option<Version>,
    /// For a series of etcd, the oldest release from which it may be entered.
    pub etcd_upgrades: BTreeMap<Minor, Version>,
    /// Flags that kubeadm itself takes out of `kubeadm-flags.env`.
    pub migrated_kubelet_flags: BTreeSet<String>,
    /// `group/version`, or `group/version/resource`.
    pub removed_apis: BTreeSet<String>,
    /// What the name of a file in `--patches` may begin with.
    pub patch_targets: BTreeSet<String>,
}

fn entries() -> BTreeMap<Minor, Gates> {
    text::from_yaml(include_bytes!("gates.yaml")).expect("a test parses gates.yaml")
}

impl Gates {
    /// The gates of `minor`, as far as this release of sealift knows them.
    pub fn of(minor: Minor) -> Self {
        let due = entries().into_iter().filter(|(since, _)| *since <= minor);
        due.fold(Self::default(), |earlier, (_, entry)| earlier.with(entry))
    }

    fn with(mut self, later: Self) -> Self {
        self.refuses_cgroup_v1 |= later.refuses_cgroup_v1;
        self.containerd = self.containerd.max(later.containerd);
        self.external_etcd = self.external_etcd.max(later.external_etcd);
        self.etcd_upgrades.extend(later.etcd_upgrades);
        self.migrated_kubelet_flags.extend(later.migrated_kubelet_flags);
        self.removed_apis.extend(later.removed_apis);
        self.patch_targets.extend(later.patch_targets);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_holds_from_its_minor_on() {
        let of = |minor: &str| Gates::of(minor.parse().unwrap());
        assert!(!of("1.34").refuses_cgroup_v1 && of("1.36").refuses_cgroup_v1);
        assert_eq!(of("1.37").containerd, Some(Version::new(1, 6, 0)));
        assert_eq!(of("1.38").containerd, Some(Version::new(2, 0, 0)));
        assert_eq!(of("1.37").etcd_upgrades.len(), 2);
    }
}

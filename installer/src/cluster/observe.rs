//! From API objects to the planner's view of the cluster.

use std::collections::BTreeMap;

use sealift_manifests::{
    Error, Result, Version, kubeadm::ClusterConfiguration, manifest::Component,
};

use crate::{
    kube::objects::{Node, Pod},
    node::static_pods::{VERSIONED, is_versioned},
    plan::{NodeState, StackedEtcd},
    protocol::NodeView,
};

/// The state of each of `nodes`, sorted by name. `pods` are the control planes' mirror pods.
pub fn node_states(nodes: &[Node], pods: &[Pod]) -> Result<Vec<NodeState>> {
    let mut versions: BTreeMap<&str, Vec<Version>> = BTreeMap::new();
    for pod in pods.iter().filter(|pod| is_versioned(pod)) {
        let version = pod.version().ok_or_else(|| {
            Error::refused(format!(
                "the image of the pod {} has no Kubernetes version as its tag",
                pod.metadata.name
            ))
            .hint("give its manifest the image that kubeadm wrote")
        })?;
        versions.entry(&pod.spec.node_name).or_default().push(version);
    }
    let mut states = Vec::new();
    for node in nodes {
        let view = NodeView::of(node)?;
        let versions = versions.get(view.name.as_str()).map_or(&[][..], Vec::as_slice);
        // A mirror pod is away for a moment when its manifest changes. Planning without it would misjudge the node.
        if (view.is_control_plane || !versions.is_empty()) && versions.len() < VERSIONED.len() {
            return Err(Error::failed(format!("the control plane {} shows {} of its 3 static pods", view.name, versions.len()))
                .hint("check its kubelet and /etc/kubernetes/manifests, or run `sealift-node upgrade` there if a step was cut off"));
        }
        let range = versions.iter().copied().min().zip(versions.iter().copied().max());
        states.push(node_state(view, range)?);
    }
    states.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(states)
}

/// The members of etcd among `nodes`, unless it is external.
pub fn stacked_etcd(
    config: &ClusterConfiguration,
    nodes: &[NodeState],
    pods: &[Pod],
) -> StackedEtcd {
    let member = |node: &NodeState| {
        let is_its =
            |pod: &&Pod| pod.is_static(Component::Etcd) && pod.spec.node_name == node.name.as_str();
        (node.name.clone(), pods.iter().find(is_its).and_then(Pod::version))
    };
    let members = nodes.iter().filter(|node| !node.is_worker() && config.runs(Component::Etcd));
    StackedEtcd {
        members: members.map(member).collect(),
        pinned: Version::from_reported(config.overrides(Component::Etcd).1),
    }
}

/// `control_plane` is the oldest and the newest version among the node's static pods.
pub fn node_state(view: NodeView, control_plane: Option<(Version, Version)>) -> Result<NodeState> {
    let kubelet = view.kubelet.ok_or_else(|| {
        Error::refused(format!("the Node {} reports no kubelet version", view.name)).hint(format!(
            "start its kubelet, or remove it with `kubectl delete node {}`",
            view.name
        ))
    })?;
    let progress = view.report.map(|report| report.progress).unwrap_or_default();
    Ok(NodeState {
        name: view.name,
        platform: view.platform,
        control_plane,
        kubelet,
        ready: view.ready,
        draining: view.cordon.is_some(),
        progress,
    })
}

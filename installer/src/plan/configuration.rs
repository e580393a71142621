//! The order in which nodes get a configuration.

use std::collections::BTreeSet;

use sealift_manifests::{NodeName, Version};

use super::{NodeState, Phase, Step, Task};

/// What is left to do for a bundle's configuration.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Owed {
    pub nodes: BTreeSet<NodeName>,
    /// The cluster stores another document.
    pub store: bool,
}

/// `storer` stores the document last, so that one which broke a node never reaches an upgrade.
pub fn phases(
    nodes: &[&NodeState],
    canaries: &BTreeSet<NodeName>,
    batch: usize,
    storer: Option<&NodeName>,
    version: Version,
) -> Vec<Phase> {
    let turn = |node: &NodeState| match node.control_plane {
        Some(_) => 0,
        None if canaries.contains(&node.name) => 1,
        None => 2,
    };
    let task = |node: &NodeName, step| Task { node: node.clone(), steps: vec![step] };
    let mut phases = Vec::new();
    for (index, (who, at_once)) in
        [("control planes", 1), ("canaries", batch), ("workers", batch)].into_iter().enumerate()
    {
        let due = nodes.iter().filter(|node| turn(node) == index);
        let tasks = due.map(|node| task(&node.name, Step::Configure)).collect();
        phases.push(Phase {
            title: format!("Configuration: {who}"),
            at_once,
            tasks,
            then_healthy_at: Some(version),
        });
    }
    let tasks = Vec::from_iter(storer.map(|node| task(node, Step::StoreConfiguration)));
    phases.push(Phase {
        title: "Configuration: the cluster".into(),
        at_once: 1,
        tasks,
        then_healthy_at: None,
    });
    phases.retain(|phase| !phase.tasks.is_empty());
    phases
}

//! What the operator is told, before a rollback and after it.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_manifests::{NodeName, Version, text};
use sealift_this_node::journal::Scope;
use serde::Serialize;

use super::losses::Losses;
use super::way_back::WayBack;

/// What a rollback undoes, or has undone.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undone {
    pub node: NodeName,
    pub changed: bool,
    /// The hop. `None` if there is nothing to undo.
    pub hop: Option<Version>,
    /// The hops after it, which are undone with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_hops: Vec<Version>,
    /// The earlier states that this node still has backups of, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further_back: Vec<WayBack>,
    pub scope: Option<Scope>,
    pub kubelet: Option<Version>,
    pub control_plane: Option<Version>,
    pub other_nodes: Vec<NodeName>,
    #[schemars(with = "Option<String>")]
    pub snapshot_taken: Option<Timestamp>,
    /// `None` if no data is restored, or if the changes could not be listed.
    pub losses: Option<Losses>,
    /// Whether a bundle with addons has been here.
    #[serde(skip)]
    pub has_addons: bool,
}

impl Undone {
    pub fn nothing(node: NodeName) -> Self {
        Self {
            node,
            changed: false,
            hop: None,
            later_hops: Vec::new(),
            further_back: Vec::new(),
            scope: None,
            kubelet: None,
            control_plane: None,
            other_nodes: Vec::new(),
            snapshot_taken: None,
            losses: None,
            has_addons: false,
        }
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe(f)?;
        self.further_back.iter().rev().try_for_each(|way| writeln!(f, "Further back: {way}."))
    }
}

impl Undone {
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = text::list([&self.node].into_iter().chain(&self.other_nodes));
        let Some(hop) = self.hop else {
            return writeln!(
                f,
                "Nothing to do: {nodes} is as it was before the hop that it last tried."
            );
        };
        let hops = text::list([&hop].into_iter().chain(&self.later_hops));
        if self.changed {
            let to = self.control_plane.or(self.kubelet).map(|it| format!(" to {it}"));
            return writeln!(f, "Done: {nodes} rolled back from {hops}{}.", to.unwrap_or_default());
        }
        let noun = if self.later_hops.is_empty() { "hop" } else { "hops" };
        writeln!(f, "Undo the {noun} to {hops} on {nodes}:")?;
        if let Some(kubelet) = self.kubelet {
            writeln!(
                f,
                "- the kubelet goes back to {kubelet}, with its configuration; pods are not drained, and may restart"
            )?;
        }
        if let Some(version) = self.control_plane {
            writeln!(f, "- the static pods and kubeadm go back to {version}")?;
        }
        if self.has_addons && self.scope != Some(Scope::Etcd) {
            writeln!(
                f,
                "- the bundle's addons are not touched: they are kept in etcd, which this does not restore"
            )?;
        }
        let Some(taken) = self.snapshot_taken else { return Ok(()) };
        writeln!(
            f,
            "- etcd is restored to {taken:.0}. EVERY CHANGE TO THE CLUSTER SINCE THEN IS LOST, and the API is away meanwhile"
        )?;
        if let Some(addons) = self.losses.as_ref().map(Losses::addons).filter(|it| !it.is_empty()) {
            writeln!(
                f,
                "  These addons go back with it, and the next upgrade applies them again: {}",
                text::list(addons)
            )?;
        }
        match &self.losses {
            Some(losses) => {
                writeln!(f, "{losses}  (`rollback --dry-run --output json` names them all)")
            }
            None => Ok(()),
        }
    }
}

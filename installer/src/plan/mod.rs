//! The plan: a plain value, made by a pure function. `plan` prints it and `upgrade` runs it.

mod addons;
pub mod configuration;
mod etcd;
mod make;
mod route;
mod state;
mod step;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt};

pub use addons::{AddonState, fingerprint, images_mark};
pub use etcd::StackedEtcd;
pub use make::make;
pub use route::wrong_platform;
use schemars::JsonSchema;
use sealift_manifests::{NodeName, Version, text};
use serde::{Deserialize, Serialize};
pub use state::{ClusterState, MaxUnavailable, NodeState, Progress, Rollout};
pub use step::Step;

/// What is left to do, in order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// What it does, unless it is an upgrade.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub from: Version,
    pub to: Version,
    /// Each ends before the next begins.
    pub phases: Vec<Phase>,
    /// Workers whose kubelets this plan leaves behind.
    pub left_out: Vec<NodeName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Phase {
    pub title: String,
    /// How many tasks may be under way at once.
    pub at_once: usize,
    /// They start in this order.
    pub tasks: Vec<Task>,
    /// The version at which the cluster must be seen healthy before the phase ends.
    pub then_healthy_at: Option<Version>,
}

/// Steps on one node, one after the other.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub node: NodeName,
    pub steps: Vec<Step>,
}

impl Plan {
    /// A plan that leaves the cluster at `version`.
    pub fn of(title: &str, version: Version, phases: Vec<Phase>) -> Self {
        let title = Some(title.to_owned());
        Self { title, from: version, to: version, phases, left_out: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.phases.is_empty()
    }

    /// Every step, in the order of the phases.
    pub fn steps(&self) -> impl Iterator<Item = (&NodeName, Step)> {
        let tasks = self.phases.iter().flat_map(|phase| &phase.tasks);
        tasks.flat_map(|task| task.steps.iter().map(move |step| (&task.node, *step)))
    }

    /// The nodes on which an installer must run.
    pub fn participants(&self) -> BTreeSet<NodeName> {
        self.steps()
            .filter(|(_, step)| step.is_done_by_node())
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// The nodes that will be drained.
    pub fn drained(&self) -> BTreeSet<NodeName> {
        self.steps()
            .filter(|(_, step)| *step == Step::Drain)
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// The addons that will be applied, by their index in the manifest.
    pub fn addons(&self) -> impl Iterator<Item = usize> {
        self.steps().filter_map(|(_, step)| match step {
            Step::Addon(index) => Some(index),
            _ => None,
        })
    }

    pub fn configures(&self) -> bool {
        self.steps().any(|(_, step)| matches!(step, Step::Configure | Step::StoreConfiguration))
    }

    fn installs_extras(&self) -> bool {
        self.steps().any(|(_, step)| step == Step::Extras)
    }

    /// The versions that some node will go to.
    pub fn hops(&self) -> BTreeSet<Version> {
        let version = |step| match step {
            Step::UpgradeApply(version) | Step::UpgradeNode(version) | Step::Kubelet(version) => {
                Some(version)
            }
            _ => None,
        };
        self.steps().filter_map(|(_, step)| version(step)).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.title, self.is_empty(), self.from == self.to) {
            (Some(_), true, _) => writeln!(f, "Nothing to do.")?,
            (Some(title), false, _) => writeln!(f, "{title}:")?,
            (None, true, _) => writeln!(f, "Nothing to do: already at {}.", self.to)?,
            (None, false, true) if self.hops().is_empty() && self.configures() => {
                writeln!(f, "Stay at {}, and apply the configuration:", self.to)?
            }
            (None, false, true) if self.hops().is_empty() && self.installs_extras() => {
                writeln!(f, "Stay at {}, and {}:", self.to, Step::Extras)?
            }
            (None, false, true) if !self.steps().any(|(_, step)| step.disturbs_the_node()) => {
                writeln!(f, "Stay at {}, and update the addons:", self.to)?
            }
            (None, false, true) => writeln!(f, "Finish the upgrade to {}:", self.to)?,
            (None, false, false) => writeln!(f, "Upgrade from {} to {}:", self.from, self.to)?,
        }
        for (number, phase) in (1..).zip(&self.phases) {
            let pace = match (phase.tasks.len(), phase.at_once) {
                (..=1, _) => String::new(),
                (_, 1) => ", one at a time".to_owned(),
                (tasks, at_once) if tasks <= at_once => ", all at once".to_owned(),
                (_, at_once) => format!(", {at_once} at a time"),
            };
            writeln!(f, "{number:3}. {}{pace}", phase.title)?;
            for alike in phase.tasks.chunk_by(|a, b| a.steps == b.steps) {
                writeln!(
                    f,
                    "       {}: {}",
                    text::list(alike.iter().map(|task| &task.node)),
                    text::list(&alike[0].steps)
                )?;
            }
            if let Some(version) = phase.then_healthy_at {
                writeln!(f, "       then check that the cluster is healthy at {version}")?;
            }
        }
        if !self.left_out.is_empty() {
            writeln!(f, "Left for a later run: {}", text::list(&self.left_out))?;
        }
        Ok(())
    }
}

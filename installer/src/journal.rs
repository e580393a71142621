//! The journal: what this node has begun and finished. Intent is durable before a step starts.

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_manifests::{Digest, Result, Version};
use serde::{Deserialize, Serialize};

use crate::{
    host::Host,
    plan::{Progress, Step},
    record,
    rollback::Scope,
};

const PATH: &str = "/var/lib/sealift/journal.json";
const FORMAT: u32 = 1;
const HISTORY_KEPT: usize = 200;

/// Loaded, changed by the pure transitions below, and written whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    format: u32,
    /// Whether the node was a control plane when the unfinished step began.
    pub control_plane: bool,
    pub progress: Progress,
    /// The last bundle that this node was upgraded with to the end.
    pub applied: Option<Applied>,
    /// Set from a rollback's first change until its end. No upgrade starts meanwhile.
    pub rollback: Option<Rollback>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
    /// Oldest first.
    pub history: Vec<Record>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub name: String,
    pub version: String,
    pub digest: Digest,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    pub hop: Version,
    pub scope: Scope,
    pub control_plane: bool,
    /// The old version has been seen healthy, and only tidying up is left.
    pub restored: bool,
}

/// The hops of this node's latest upgrade, however often it was cut off and started again, and with
/// whichever bundles. Their backups are the way back to where it began.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub first_hop: Version,
    pub last_hop: Version,
    pub state: RunState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RunState {
    UnderWay,
    Finished,
    /// Another try belongs to the same run.
    RolledBack,
}

/// One attempt at a step.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub step: Step,
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// `None` while it runs, and for good if it was cut off.
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    pub error: Option<String>,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            format: FORMAT,
            control_plane: false,
            progress: Progress::default(),
            applied: None,
            rollback: None,
            run: None,
            history: Vec::new(),
        }
    }
}

impl Journal {
    /// A node that sealift has never changed has an empty journal.
    pub fn load(host: &Host) -> Result<Self> {
        Ok(record::read(host, PATH, FORMAT)?.unwrap_or_default())
    }

    /// Loads, applies `change`, and writes if that changed anything.
    pub fn update(host: &Host, change: impl FnOnce(&mut Self)) -> Result<()> {
        let before = Self::load(host)?;
        let mut after = before.clone();
        change(&mut after);
        if after == before { Ok(()) } else { record::write(host, PATH, &after) }
    }

    pub fn begin(&mut self, step: Step, control_plane: bool, now: Timestamp) {
        if leaves_the_node_between_versions(step) {
            self.progress.unfinished = Some(step);
            self.control_plane = control_plane;
        }
        self.history.push(Record { step, started: now, ended: None, error: None });
        self.history.drain(..self.history.len().saturating_sub(HISTORY_KEPT));
    }

    pub fn end(&mut self, step: Step, outcome: &Result<()>, now: Timestamp) {
        if let Some(record) = self.history.last_mut() {
            (record.ended, record.error) =
                (Some(now), outcome.as_ref().err().map(|error| error.message.clone()));
        }
        if outcome.is_ok() && leaves_the_node_between_versions(step) {
            (self.progress.unfinished, self.control_plane) = (None, false);
            if let Some(version) = step.kubeadm_version() {
                self.progress.configured = Some(version);
            }
        }
    }

    /// The unfinished step turned out to have changed nothing.
    pub fn abandon(&mut self) {
        (self.progress.unfinished, self.control_plane) = (None, false);
    }

    /// kubeadm's work is about to be taken back, so it must be done again before any swap.
    pub fn begin_undo(&mut self) {
        self.progress.configured = None;
    }

    /// The backup before `hop` is about to be taken.
    pub fn begin_hop(&mut self, hop: Version) {
        let same = self.run.filter(|run| run.state != RunState::Finished || hop <= run.last_hop);
        let first_hop = same.map_or(hop, |run| run.first_hop.min(hop));
        self.run = Some(Run { first_hop, last_hop: hop, state: RunState::UnderWay });
    }

    pub fn end_run(&mut self, state: RunState) {
        self.run = self.run.map(|run| Run { state, ..run });
    }

    /// Whether etcd was moved within its series for a hop that has not begun here.
    pub fn has_bridged_for_a_hop_to_come(&self) -> bool {
        let last =
            self.history.iter().rev().map(|record| record.step).find(|step| {
                matches!(step, Step::EtcdBridge(_)) || step.kubeadm_version().is_some()
            });
        matches!(last, Some(Step::EtcdBridge(_)))
            && self.run.is_none_or(|run| run.state != RunState::RolledBack)
    }

    /// The hop that was last tried here. One that got no further than its snapshot or the etcd
    /// bridge counts too, or a rollback of it would undo the hop before, which may be months old.
    pub fn last_hop(&self) -> Option<Version> {
        let started = || self.history.iter().rev().find_map(|record| record.step.kubeadm_version());
        let last = self.history.iter().rev().find_map(|record| match record.step {
            Step::Snapshot(hop) | Step::EtcdBridge(hop) => Some(Some(hop)),
            step => step.kubeadm_version().map(|_| None),
        });
        self.run.map(|run| run.last_hop).or_else(started).max(last.flatten())
    }

    pub fn restored(&mut self) {
        self.rollback = self.rollback.map(|rollback| Rollback { restored: true, ..rollback });
    }

    /// The node's files are again as they were before its last hop.
    pub fn undone(&mut self) {
        self.progress = Progress { extras: self.progress.extras, ..Progress::default() };
        (self.control_plane, self.applied) = (false, None);
    }
}

/// Whether cutting `step` off leaves something that observation alone could mistake for done.
fn leaves_the_node_between_versions(step: Step) -> bool {
    matches!(step, Step::UpgradeApply(_) | Step::UpgradeNode(_) | Step::Kubelet(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hop_that_stopped_before_kubeadm_is_not_taken_for_the_one_before() {
        let (earlier, today) = (Version::new(1, 33, 4), Version::new(1, 34, 3));
        for step in [Step::Snapshot(today), Step::EtcdBridge(today)] {
            let mut journal = Journal::default();
            journal.begin(Step::UpgradeApply(earlier), true, Timestamp::UNIX_EPOCH);
            assert_eq!(journal.last_hop(), Some(earlier));
            journal.begin(step, true, Timestamp::UNIX_EPOCH);
            assert_eq!(journal.last_hop(), Some(today));
        }
    }
}

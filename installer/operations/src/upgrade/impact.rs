//! What a plan means for the cluster's users: its length, the API's absence, and the pods that move.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use sealift_engine::pace::Pace;
use sealift_manifests::{NodeName, text};
use serde::{Deserialize, Serialize};

use super::plan::Step;
use super::preflight::support::subject::ClusterSubject;

const WORKLOADS_NAMED: usize = 12;
/// Of a restart of all static pods.
const USUAL_ABSENCE: u64 = 20;

/// A forecast.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Impact {
    pub seconds: u64,
    /// Whether that is more than `--finish-by` leaves.
    pub outlasts_the_window: bool,
    /// Empty if the API outlasts the restart of any one node.
    pub api_away: Vec<Absence>,
    /// How many pods the drains evict, by their workload. `null` if the pods cannot be listed.
    pub evicted: Option<BTreeMap<String, usize>>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Absence {
    /// From 1.
    pub phase: usize,
    /// From the start of the run.
    pub after_seconds: u64,
    pub seconds: u64,
    /// It happens only if the node turns out to need a reboot.
    pub is_for_a_reboot: bool,
}

impl Impact {
    pub fn of(subject: &ClusterSubject) -> Self {
        let (job, observed) = (subject.job, subject.observed);
        let (pace, now) = (Pace::of_earlier_runs(&job.node.host), job.node.host.system.now());
        let cluster = &observed.cluster;
        let is_alone = cluster.nodes.len() == cluster.workers() + 1;
        // Of two etcd members, neither has a quorum without the other.
        let is_needed = |name: &NodeName| match cluster.etcd.members.len() {
            2 => cluster.etcd.members.contains_key(name),
            _ => is_alone && *name == job.node.name,
        };
        let (mut seconds, mut api_away) = (0, Vec::new());
        for (number, phase) in (1..).zip(&observed.plan.phases) {
            let own = phase.tasks.iter().filter(|task| is_needed(&task.node));
            api_away.extend(own.flat_map(|task| absences(&task.steps, &pace, number, seconds)));
            seconds += pace.of_phase(phase, 0);
        }
        let evicted = subject.workloads().ok().map(|workloads| {
            let mut counts = BTreeMap::new();
            workloads
                .evicted()
                .for_each(|pod| *counts.entry(pod.metadata.top_workload()).or_default() += 1);
            counts
        });
        let left = job.options.finish_by.map(|end| end.duration_since(now).as_secs());
        let outlasts_the_window = left.is_some_and(|left| left < seconds as i64);
        Self { seconds, outlasts_the_window, api_away, evicted }
    }
}

/// Those in one turn of a node that the API needs, which begins `after_seconds`.
fn absences(steps: &[Step], pace: &Pace, phase: usize, after_seconds: u64) -> Vec<Absence> {
    // A kubelet that follows its kubeadm within a turn has joined that restart.
    let has_kubeadm = steps.iter().any(|step| step.kubeadm_version().is_some());
    let absence = |(at, &step): (usize, &Step)| {
        let seconds = match step {
            Step::Maintain => pace.of_step(step),
            Step::Kubelet(_) if !has_kubeadm => USUAL_ABSENCE,
            Step::UpgradeApply(_)
            | Step::UpgradeNode(_)
            | Step::EtcdBridge(_)
            | Step::Configure => USUAL_ABSENCE,
            _ => return None,
        };
        let after_seconds = after_seconds + pace.of_steps(&steps[..at]);
        Some(Absence { phase, after_seconds, seconds, is_for_a_reboot: step == Step::Maintain })
    };
    steps.iter().enumerate().filter_map(absence).collect()
}

impl fmt::Display for Impact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let late = match self.outlasts_the_window {
            true => ", which is more than --finish-by leaves, so it will stop part-way",
            false => "",
        };
        writeln!(f, "It should take {}{late}.", text::about(self.seconds))?;
        if self.api_away.is_empty() {
            writeln!(f, "The API stays available.")?;
        }
        for Absence { phase, after_seconds, seconds, is_for_a_reboot } in &self.api_away {
            let (long, when) = (text::duration(*seconds), text::about(*after_seconds));
            let condition = if *is_for_a_reboot { ", if its node must reboot" } else { "" };
            writeln!(
                f,
                "In phase {phase}, after {when}, the API may be away for {long}{condition}."
            )?;
        }
        let Some(evicted) = self.evicted.as_ref().filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        writeln!(f, "The drains move these workloads' pods:")?;
        let each =
            evicted.iter().map(|(name, count)| format!("{name}: {}", text::count(*count, "pod")));
        text::some_of(each.collect(), WORKLOADS_NAMED)
            .iter()
            .try_for_each(|it| writeln!(f, "  {it}"))
    }
}

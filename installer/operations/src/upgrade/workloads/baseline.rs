//! What worked before the upgrade touched it, and what of that has not come back.

use std::collections::BTreeMap;

use sealift_manifests::Digest;
use serde::{Deserialize, Serialize};

use super::census::{Census, Counts, Pod};

/// Why a node takes no pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    /// It is between its drain and its uncordon.
    ForItsTurn,
    ByTheUser,
    /// It is not Ready, and the operator goes on without it.
    Away,
}

pub type ClosedNodes = BTreeMap<String, Closed>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// Of the bundle that is being applied.
    bundle: Digest,
    working: Counts,
    /// By node: the pods that were ready there before its drain. It goes once they are ready again.
    drained: BTreeMap<String, Counts>,
}

impl Baseline {
    pub fn new(bundle: Digest) -> Self {
        Self { bundle, working: Counts::new(), drained: BTreeMap::new() }
    }

    /// Another bundle may come months later. It answers only for what a drain has left behind.
    pub fn carried_over_to(mut self, bundle: Digest) -> Self {
        if self.bundle != bundle {
            self.working.retain(|name, _| self.drained.values().any(|it| it.contains_key(name)));
        }
        Self { bundle, ..self }
    }

    /// No count falls, so a rerun does not take the last run's damage for how things were.
    pub fn raise(&mut self, census: &Census) {
        for (name, count) in census.working() {
            let known = self.working.entry(name).or_default();
            *known = count.max(*known);
        }
    }

    /// For when [`Self::not_back`] has nothing to say.
    pub fn note_drain(&mut self, node: &str, census: &Census, closed: &ClosedNodes) {
        self.raise(census);
        self.drained.retain(|node, _| closed.contains_key(node));
        // A node that has stayed closed still owes what an earlier hop evicted from it.
        let evicted = self.drained.entry(node.to_owned()).or_default();
        for (name, count) in census.ready_on(node) {
            let known = evicted.entry(name).or_default();
            *known = count.max(*known);
        }
    }

    /// A line for each workload that has fewer pods ready than it had.
    pub fn shortfalls(&self, census: &Census, closed: &ClosedNodes) -> Vec<String> {
        self.working.keys().filter_map(|name| self.shortfall(name, census, closed)).collect()
    }

    /// The same, but only for those that ran on a node whose turn is over.
    pub fn not_back(&self, census: &Census, closed: &ClosedNodes) -> Vec<String> {
        let is_over = |node: &String| closed.get(node) != Some(&Closed::ForItsTurn);
        let moved = self.working.keys().filter(|name| {
            self.drained.iter().any(|(node, pods)| is_over(node) && pods.contains_key(*name))
        });
        moved.filter_map(|name| self.shortfall(name, census, closed)).collect()
    }

    fn shortfall(&self, name: &str, census: &Census, closed: &ClosedNodes) -> Option<String> {
        let (pods, wanted) = (census.pods(name), self.working[name].min(census.desired(name)));
        let drained_from = |why: Closed| -> usize {
            let nodes = self.drained.iter().filter(|(node, _)| closed.get(*node) == Some(&why));
            nodes.filter_map(|(_, pods)| pods.get(name)).sum()
        };
        // A pod may have only that node to run on.
        let homeless = pods.iter().filter(|pod| pod.is_unschedulable()).count();
        let is_away = |pod: &&Pod| !pod.is_ready() && closed.get(pod.node()) == Some(&Closed::Away);
        let excused = drained_from(Closed::ForItsTurn)
            + (drained_from(Closed::ByTheUser) + drained_from(Closed::Away)).min(homeless)
            + pods.iter().filter(is_away).count();
        let ready = pods.iter().filter(|pod| pod.is_ready()).count();
        (ready + excused < wanted).then(|| {
            let why = pods.iter().find(|pod| !pod.is_ready()).map(|pod| pod.trouble());
            let why = why.unwrap_or_else(|| "its controller has made no other".to_owned());
            format!("{name} has {ready} of {wanted} pods ready ({why})")
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    const WEB: &str = "Deployment a/web";

    /// Each pod is `node:state`, and each is of another ReplicaSet.
    fn census(desired: usize, pods: &str) -> Census {
        let pod = |(number, text): (usize, &str)| {
            let (node, state) = text.split_once(':').unwrap();
            let is = |yes: bool| if yes { "True" } else { "False" };
            let is_ready = ["ready", "flapping", "job"].contains(&state);
            let kind = if state == "job" { "Job" } else { "ReplicaSet" };
            serde_json::from_value(json!({
                "metadata": {
                    "namespace": "a", "name": format!("web-{number}-x"), "labels": {"pod-template-hash": number.to_string()},
                    "ownerReferences": [{"kind": kind, "name": format!("web-{number}"), "controller": true}],
                },
                "spec": {"nodeName": node},
                "status": {
                    "conditions": [{"type": "Ready", "status": is(is_ready)}, {"type": "PodScheduled", "status": is(!node.is_empty())}],
                    "containerStatuses": [{
                        "restartCount": if state == "flapping" { 9 } else { 1 },
                        "state": {"waiting": (!is_ready).then(|| json!({"reason": state}))},
                        "lastState": {"terminated": {"finishedAt": Timestamp::UNIX_EPOCH}},
                    }],
                },
            }))
            .unwrap()
        };
        let pods = pods.split_whitespace().enumerate().map(pod).collect();
        Census::new(pods, [(WEB.into(), desired)].into(), Timestamp::UNIX_EPOCH)
    }

    fn drained(node: &str, before: &Census) -> Baseline {
        let mut baseline = Baseline::new(Digest::of("one"));
        baseline.note_drain(node, before, &ClosedNodes::new());
        baseline
    }

    #[test]
    fn a_pod_of_a_cordoned_node_stays_excused_through_its_next_drain() {
        let (mut baseline, homeless) =
            (drained("w1", &census(1, "w1:ready")), census(1, ":Pending"));
        let closed = [("w1".to_owned(), Closed::ByTheUser)].into();
        assert!(baseline.shortfalls(&homeless, &closed).is_empty());
        baseline.note_drain("w1", &homeless, &closed);
        assert!(baseline.shortfalls(&homeless, &closed).is_empty());
    }

    #[test]
    fn the_next_drain_waits_for_what_the_last_one_moved_and_so_does_a_rerun() {
        let (mut baseline, open) = (drained("w1", &census(2, "w1:ready w2:ready")), [].into());
        let stranded = census(2, "w3:ImagePullBackOff w2:ready");
        let said = ["Deployment a/web has 1 of 2 pods ready (web-0-x on w3: ImagePullBackOff)"];
        for bundle in ["one", "another"] {
            baseline = baseline.carried_over_to(Digest::of(bundle));
            baseline.raise(&stranded);
            assert_eq!(baseline.not_back(&stranded, &open), said);
            assert_eq!(baseline.shortfalls(&stranded, &open), said);
        }
        assert!(baseline.not_back(&census(2, "w2:ready"), &open)[0].contains("has made no other"));
        assert!(baseline.shortfalls(&census(2, "w3:ready w2:ready"), &open).is_empty());
        assert!(baseline.shortfalls(&census(1, "w2:ready"), &open).is_empty(), "scaled down");
    }

    #[test]
    fn what_was_broken_before_or_is_meant_to_end_does_not_count() {
        let baseline = drained("w1", &census(3, "w1:Error w1:flapping w1:job"));
        assert_eq!(baseline.working, Counts::new());
        assert!(baseline.shortfalls(&census(3, "w2:Error w2:Error"), &[].into()).is_empty());
    }

    #[test]
    fn a_pod_may_wait_for_a_node_that_is_closed() {
        let baseline = drained("w1", &census(1, "w1:ready"));
        let passes = |pods, why: Option<Closed>| {
            let closed = why.map(|why| ("w1".to_owned(), why)).into_iter().collect();
            baseline.shortfalls(&census(1, pods), &closed).is_empty()
        };
        assert!(passes(":Pending", Some(Closed::ForItsTurn)));
        assert!(passes(":Pending", Some(Closed::ByTheUser)));
        assert!(passes("w1:Unknown", Some(Closed::Away)) && !passes("w1:Unknown", None));
        assert!(!passes("w2:ErrImagePull", Some(Closed::ByTheUser)) && !passes(":Pending", None));
    }

    #[test]
    fn a_node_that_is_still_out_excuses_only_its_own_pods() {
        let (before, closed) =
            (census(2, "w1:ready w2:ready"), [("w1".into(), Closed::ForItsTurn)]);
        let mut baseline = drained("w1", &before);
        baseline.note_drain("w2", &before, &closed.clone().into());
        let waits = |pods| !baseline.not_back(&census(2, pods), &closed.clone().into()).is_empty();
        assert!(waits(":Pending w3:ErrImagePull") && !waits(":Pending w3:ready"));
    }

    #[test]
    fn what_no_drain_moved_counts_only_for_health_and_only_with_the_same_bundle() {
        let (baseline, broken) = (drained("w1", &census(1, "w2:ready")), census(1, "w2:Error"));
        assert!(baseline.not_back(&broken, &[].into()).is_empty());
        assert_eq!(baseline.shortfalls(&broken, &[].into()).len(), 1);
        let later = baseline.carried_over_to(Digest::of("another"));
        assert!(later.shortfalls(&broken, &[].into()).is_empty());
    }
}

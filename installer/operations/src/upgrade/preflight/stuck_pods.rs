//! No node to be drained has a pod that was deleted and does not go.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use sealift_engine::finding::Finding;
use sealift_kube::objects::Pod;
use sealift_manifests::{Result, text};

use super::ClusterSubject;

/// After the end of its grace period.
const OVERDUE: SignedDuration = SignedDuration::from_secs(60);
const PODS_NAMED: usize = 10;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let ClusterSubject { job, observed, api, .. } = subject;
    let drained = observed.plan.drained();
    // A drain that has begun is finished, whatever it has left behind.
    let waiting =
        observed.cluster.nodes.iter().filter(|it| drained.contains(&it.name) && !it.draining);
    let nodes = BTreeSet::from_iter(waiting.map(|node| node.name.as_str()));
    if nodes.is_empty() {
        return Ok(Vec::new());
    }
    // Such a pod has mostly ended, and so is not among those that the other checks list.
    let pods: Vec<Pod> = api.list("/api/v1/pods", &[])?.items;
    Ok(judge(&pods, &nodes, job.node.host.system.now()))
}

fn judge(pods: &[Pod], nodes: &BTreeSet<&str>, now: Timestamp) -> Vec<Finding> {
    let stuck = |pod: &Pod| {
        let (meta, node) = (&pod.metadata, &pod.spec.node_name);
        let due: Timestamp = meta.deletion_timestamp.as_ref()?.parse().ok()?;
        let (cause, remedy) = match &meta.finalizers[..] {
            [] => (
                "the kubelet has not ended it".into(),
                format!("see `journalctl -u kubelet` on {node}"),
            ),
            held => (
                format!("it is held by {}", text::list(held)),
                format!(
                    "bring back the controller of that finalizer, or remove it: `kubectl -n {} patch pod {} --type merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'`",
                    meta.namespace, meta.name
                ),
            ),
        };
        (nodes.contains(node.as_str()) && now.duration_since(due) > OVERDUE).then(|| {
            let finding = Finding::new(
                format!(
                    "the pod {}/{} on {node} has been terminating since {due}: {cause}",
                    meta.namespace, meta.name
                ),
                format!("{remedy}; if you pass this id to --skip-check, the drain leaves it there"),
            );
            // A kubelet that has just started has yet to end what was deleted while it was away.
            Finding { transient: meta.finalizers.is_empty(), ..finding }
        })
    };
    pods.iter().filter_map(stuck).take(PODS_NAMED).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::support::testing::*, *};

    #[test]
    fn only_a_pod_long_past_its_grace_period_on_a_node_to_be_drained_is_stuck() {
        let found = |node, due: &str| {
            let mut pod = pod(node);
            pod["metadata"]["deletionTimestamp"] = json!(format!("2026-01-01T{due}Z"));
            pod["metadata"]["finalizers"] = json!(["example.com/gone"]);
            judge(&[from(pod)], &["w1"].into(), "2026-01-01T12:00:00Z".parse().unwrap())
        };
        assert_eq!(
            [found("w1", "11:59:30"), found("w1", "13:00:00"), found("w2", "11:00:00")],
            [[], [], []]
        );
        let stuck = only(found("w1", "11:58:00"), "default/web-1 on w1");
        assert!(stuck.message.ends_with("example.com/gone"));
    }
}

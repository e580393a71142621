//! Every kubelet fits every API server that the plan starts. Control planes that are too far apart
//! never get here: the planner refuses them.

use std::collections::BTreeMap;

use sealift_manifests::{Result, Version, version::MAX_KUBELET_LAG};

use super::{ClusterSubject, Finding, NodeSubject, support::subject::kubeadm_version};
use crate::plan::{ClusterState, Plan, Step};

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    Ok(judge(&subject.outlook.cluster, &subject.outlook.plan))
}

/// Walks through the plan, so whatever it puts right before the next hop is accepted.
fn judge(cluster: &ClusterState, plan: &Plan) -> Vec<Finding> {
    let mut kubelets: BTreeMap<_, _> =
        cluster.nodes.iter().map(|node| (&node.name, node.kubelet)).collect();
    let mut findings = BTreeMap::new();
    for (name, step) in plan.steps() {
        if let Step::Kubelet(version) = step {
            kubelets.insert(name, version);
        }
        let is_control_plane = cluster.node(name).is_some_and(|node| node.control_plane.is_some());
        let Some(server) = kubeadm_version(step).filter(|hop| is_control_plane && *hop > plan.from)
        else {
            continue;
        };
        for (&name, kubelet) in kubelets.iter().filter(|(_, kubelet)| !kubelet.kubelet_fits(server))
        {
            let finding = match (*kubelet > server, plan.left_out.contains(name)) {
                (true, _) => Finding::new(
                    format!("its kubelet {kubelet} was upgraded by hand, and would still be newer than the API server at {server}"),
                    format!("put a kubelet no newer than {} back", server.series()),
                ),
                (false, left_out) => Finding::new(
                    format!("its kubelet {kubelet} would be more than {MAX_KUBELET_LAG} minors behind the API server at {server}"),
                    match left_out {
                        true => "include this node in the upgrade, or use a bundle with an earlier target".to_owned(),
                        false => format!("first bring it to {} with a bundle for that version", plan.from),
                    },
                ),
            };
            findings.entry(name).or_insert(finding.on(name));
        }
    }
    findings.into_values().collect()
}

/// The kubelet on disk is the one that a failed swap goes back to.
pub fn check_node(NodeSubject { job, outlook, .. }: &NodeSubject) -> Result<Vec<Finding>> {
    let (running, server) = (outlook.cluster.nodes[0].kubelet, outlook.cluster.configured);
    Ok(Vec::from_iter(judge_binary(job.node.installed_kubelet()?, running, server)))
}

fn judge_binary(installed: Version, running: Version, server: Version) -> Option<Finding> {
    (installed != running && installed.series() > server.series()).then(|| {
        Finding::new(
            format!("the kubelet on disk is {installed} while {running} runs: a restart would make it newer than the control plane's {server}"),
            format!("put the kubelet {running} back; sealift swaps it when its turn comes"),
        )
    })
}

#[cfg(test)]
mod tests {
    use sealift_bundle::testing::Sample;
    use sealift_manifests::Platform;

    use super::{super::support::testing::*, *};
    use crate::plan::{self, Rollout};

    fn found(second_control_plane: &str, worker: &str, rollout: Rollout) -> Vec<Finding> {
        let nodes = vec![
            state("cp1", Some("1.32.3"), "1.32.3"),
            state("cp2", Some(second_control_plane), "1.32.3"),
            state("w1", None, worker),
        ];
        let cluster = ClusterState { configured: v(second_control_plane), nodes };
        let manifest = Sample::new(Platform::Amd64, &["1.33.4", "1.34.3"]).manifest;
        judge(&cluster, &plan::make(&manifest, &cluster, &rollout).unwrap())
    }

    #[test]
    fn what_the_plan_can_finish_is_accepted() {
        assert_eq!(found("1.32.3", "1.30.0", Rollout::default()), []);
        assert_eq!(
            found("1.32.3", "1.30.0", Rollout { drain_once: true, ..Rollout::default() }),
            []
        );
        assert_eq!(found("1.33.4", "1.33.4", Rollout::default()), []);
    }

    #[test]
    fn a_kubelet_too_far_behind_or_ahead_is_found() {
        let no_workers = || Rollout { only: Some([].into()), ..Rollout::default() };
        assert_eq!(found("1.32.3", "1.31.0", no_workers()), []);
        let left =
            only(found("1.32.3", "1.30.0", no_workers()), "behind the API server at v1.34.3");
        assert!(left.remedy.starts_with("include this node"));
        only(found("1.32.3", "1.29.0", Rollout::default()), "behind the API server at v1.33.4");
        only(found("1.32.3", "1.34.0", Rollout::default()), "upgraded by hand");
    }

    #[test]
    fn a_kubelet_on_disk_may_lead_the_running_one_but_not_the_control_plane() {
        assert_eq!(judge_binary(v("1.34.3"), v("1.33.4"), v("1.34.3")), None);
        only(judge_binary(v("1.34.3"), v("1.33.4"), v("1.33.4")), "on disk is v1.34.3");
    }
}

//! Whether an object has rolled out.

use sealift_host::json::{items, text};
use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// `progress` rises as the rollout goes on.
    Waiting {
        why: String,
        progress: u64,
    },
    Failed(String),
}

pub fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(object, "/status/conditions")
        .iter()
        .find(|it| it["type"] == kind && it["status"] == status)
}

/// `away` counts a DaemonSet's pods on the nodes that the operator goes on without.
pub fn of(object: &Value, away: u64) -> Readiness {
    let number = |pointer: &str| object.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    let status = |name: &str| number(&format!("/status/{name}"));
    let waiting = |why: &str| Readiness::Waiting { why: why.to_owned(), progress: 0 };
    let until = |kind: &str| match condition(object, kind, "True") {
        Some(_) => Readiness::Ready,
        None => {
            let cause = condition(object, kind, "False").map_or("", |it| text(it, "/message"));
            waiting(format!("not {kind}: {cause}").trim_end_matches(": "))
        }
    };
    let (spec, replicas) = (&object["spec"], number("/spec/replicas"));
    let on_delete = spec["updateStrategy"]["type"] == "OnDelete";
    let (wanted, to_update, updated, available, old) = match text(object, "/kind") {
        "Job" if spec["suspend"] == true => return Readiness::Ready,
        "Job" => {
            let failed = condition(object, "Failed", "True").map(|it| text(it, "/message"));
            return failed
                .map_or_else(|| until("Complete"), |why| Readiness::Failed(why.to_owned()));
        }
        "Pod" if object["status"]["phase"] == "Succeeded" => return Readiness::Ready,
        "Pod" if object["status"]["phase"] == "Failed" => {
            return Readiness::Failed("it failed".into());
        }
        "Pod" => return until("Ready"),
        "APIService" => return until("Available"),
        "Deployment" if spec["paused"] == true => return Readiness::Ready,
        "Deployment" => {
            let (updated, all) = (status("updatedReplicas"), status("replicas"));
            (replicas, replicas, updated, status("availableReplicas"), all.saturating_sub(updated))
        }
        "StatefulSet" => {
            let held = number("/spec/updateStrategy/rollingUpdate/partition");
            let to_update = if on_delete { 0 } else { replicas.saturating_sub(held) };
            (replicas, to_update, status("updatedReplicas"), status("availableReplicas"), 0)
        }
        "DaemonSet" => {
            // A pod that does not tolerate its node's new taint is not among the desired.
            let away = away.saturating_sub(status("numberMisscheduled"));
            let wanted = status("desiredNumberScheduled").saturating_sub(away);
            // Its rollout halts at a node that is away, so old pods must then do.
            let to_update = if on_delete || away > 0 { 0 } else { wanted };
            (wanted, to_update, status("updatedNumberScheduled"), status("numberAvailable"), 0)
        }
        _ => return until("Established"),
    };
    if status("observedGeneration") < number("/metadata/generation") {
        return waiting("its controller has not seen the change");
    }
    if updated >= to_update && available >= wanted && old == 0 {
        return Readiness::Ready;
    }
    let mut why = format!("of {wanted} pods, {updated} are new and {available} available");
    if let Some(failure) = condition(object, "ReplicaFailure", "True") {
        why += &format!(": {}", text(failure, "/message"));
    }
    // Availability dips in a rollout, so it counts only once every pod is new.
    Readiness::Waiting { why, progress: updated + if updated >= to_update { available } else { 0 } }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_ready(kind: &str, spec: Value, status: Value, away: u64) -> bool {
        of(&json!({"kind": kind, "spec": spec, "status": status}), away) == Readiness::Ready
    }

    #[test]
    fn a_deployment_is_not_ready_on_the_strength_of_its_old_pods() {
        let status = |all| json!({"replicas": all, "updatedReplicas": 1, "availableReplicas": 1});
        assert!(!is_ready("Deployment", json!({"replicas": 1}), status(2), 0));
        assert!(is_ready("Deployment", json!({"replicas": 1}), status(1), 0));
        let unseen = json!({"kind": "Deployment", "metadata": {"generation": 2}, "status": {"observedGeneration": 1}});
        assert_ne!(of(&unseen, 0), Readiness::Ready);
    }

    #[test]
    fn pods_that_no_controller_will_replace_are_not_waited_for() {
        let status =
            json!({"desiredNumberScheduled": 3, "updatedNumberScheduled": 1, "numberAvailable": 3});
        assert!(!is_ready("DaemonSet", json!({}), status.clone(), 0));
        assert!(is_ready("DaemonSet", json!({}), status.clone(), 1));
        assert!(is_ready("DaemonSet", json!({"updateStrategy": {"type": "OnDelete"}}), status, 0));
        let spec =
            |held| json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": held}}});
        let status = json!({"updatedReplicas": 1, "availableReplicas": 3});
        assert!(is_ready("StatefulSet", spec(2), status.clone(), 0));
        assert!(!is_ready("StatefulSet", spec(1), status, 0));
    }

    #[test]
    fn a_pod_that_is_away_and_not_desired_excuses_no_other() {
        let status = json!({
            "desiredNumberScheduled": 2, "numberMisscheduled": 1,
            "updatedNumberScheduled": 1, "numberAvailable": 1,
        });
        assert!(!is_ready("DaemonSet", json!({}), status, 1));
    }

    #[test]
    fn a_job_that_has_failed_is_not_waited_for() {
        let failed = json!({"type": "Failed", "status": "True", "message": "backoff limit"});
        let job = json!({"kind": "Job", "status": {"conditions": [failed]}});
        assert_eq!(of(&job, 0), Readiness::Failed("backoff limit".into()));
    }
}

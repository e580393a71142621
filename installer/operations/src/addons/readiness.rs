//! Which objects are waited for, and why a pod is not ready.

use sealift_host::json::{items, text};
use sealift_kube::rollout::condition;
use serde_json::Value;

use super::object::Id;

/// Whether there is anything to wait for in an object of this kind.
pub fn is_awaited(id: &Id) -> bool {
    runs_pods(id) || id.is_crd() || id.is("apiregistration.k8s.io", "APIService")
}

pub fn runs_pods(id: &Id) -> bool {
    let kinds = ["Deployment", "DaemonSet", "StatefulSet"];
    id.is_job() || id.is("", "Pod") || kinds.iter().any(|kind| id.is("apps", kind))
}

pub fn lacks_its_image(container: &Value) -> bool {
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"]
        .contains(&text(container, "/state/waiting/reason"))
}

pub fn crashes(container: &Value) -> bool {
    text(container, "/state/waiting/reason") == "CrashLoopBackOff"
}

/// Why a pod is not ready, and the container that is to blame, if one is.
pub fn trouble(pod: &Value) -> Option<(String, Option<&Value>)> {
    let is_over =
        pod["status"]["phase"] == "Succeeded" || pod["metadata"]["deletionTimestamp"].is_string();
    if is_over || condition(pod, "Ready", "True").is_some() {
        return None;
    }
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some((text(unscheduled, "/message").to_owned(), None));
    }
    let statuses = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let statuses = statuses.into_iter().flat_map(|pointer| items(pod, pointer));
    // A container may fail its probe only for want of another.
    let unready = statuses.filter(|status| status["ready"] != true);
    let Some(container) = unready.min_by_key(|it| (!lacks_its_image(it), !crashes(it))) else {
        return Some((format!("it is {}", text(pod, "/status/phase")), None));
    };
    let ended = ["/state/terminated", "/lastState/terminated"].map(|at| container.pointer(at));
    let waiting = &container["state"]["waiting"];
    let why = match (ended.into_iter().flatten().next(), text(waiting, "/reason")) {
        (Some(end), "" | "CrashLoopBackOff" | "RunContainerError") => {
            format!("exited with {} ({})", end["exitCode"], text(end, "/reason"))
        }
        (_, "") => "runs, and fails its probe".to_owned(),
        (_, reason) => format!("waits: {reason} {}", text(waiting, "/message")),
    };
    let why = format!("the container {} {}", text(container, "/name"), why.trim_end());
    Some((why, Some(container)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_missing_image_is_blamed_before_a_crash_and_that_before_a_probe() {
        let waiting = |reason| json!({"name": reason, "state": {"waiting": {"reason": reason}}});
        let all = [json!({"name": "probed"}), waiting("CrashLoopBackOff"), waiting("ErrImagePull")];
        for end in 1..=all.len() {
            let pod = json!({"status": {"containerStatuses": all[..end]}});
            assert_eq!(trouble(&pod).unwrap().1, Some(&all[end - 1]));
        }
    }

    #[test]
    fn a_pods_trouble_names_the_container_and_the_cause() {
        let why = |state: Value, last: Value| {
            let statuses = json!([{"name": "ok", "ready": true}, {"name": "web", "state": state, "lastState": last}]);
            trouble(&json!({"status": {"containerStatuses": statuses}})).unwrap().0
        };
        let crashed = json!({"terminated": {"exitCode": 7, "reason": "Error"}});
        let waiting = |reason| json!({"waiting": {"reason": reason}});
        assert_eq!(
            why(waiting("CrashLoopBackOff"), crashed),
            "the container web exited with 7 (Error)"
        );
        assert_eq!(
            why(waiting("ErrImagePull"), json!({})),
            "the container web waits: ErrImagePull"
        );
        assert_eq!(
            why(json!({"running": {}}), json!({})),
            "the container web runs, and fails its probe"
        );
    }
}

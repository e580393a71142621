//! An addon's objects: their content, apart from what the cluster adds.

use std::collections::BTreeMap;

use sealift_host::json::{copy, drop_nulls, set};
use serde_json::Value;

/// Whole objects by their path in the API.
pub type Objects = BTreeMap<String, Value>;

/// Says for which change of its ConfigMap a pod was started.
pub const RESTARTED_FOR: [&str; 5] =
    ["spec", "template", "metadata", "annotations", "sealift.dev/restarted-for"];
/// Changing these would restart the pods, and they say nothing about how the addon runs.
const RESTART_MARKS: [&[&str]; 2] = [
    &RESTARTED_FOR,
    &["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"],
];
/// What the API server, controllers and clients keep in an object for themselves.
pub const BOOKKEEPING: [&[&str]; 10] = [
    &["metadata", "resourceVersion"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["metadata", "annotations", "deployment.kubernetes.io/revision"],
    &["metadata", "annotations", "deprecated.daemonset.template.generation"],
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"],
    &["metadata", "annotations", "kubeadm.kubernetes.io/component-config.hash"],
    &["spec", "clusterIP"],
    &["spec", "clusterIPs"],
    &["secrets"],
];
pub const READ_ONLY: [&[&str]; 5] = [
    &["status"],
    &["metadata", "uid"],
    &["metadata", "generation"],
    &["metadata", "creationTimestamp"],
    &["metadata", "managedFields"],
];

/// Where the API server keeps `object`.
pub fn path_of(object: &Value) -> Option<String> {
    let (version, kind) = (object["apiVersion"].as_str()?, object["kind"].as_str()?);
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace = object["metadata"]["namespace"].as_str();
    let namespace = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let name = object["metadata"]["name"].as_str()?;
    Some(format!("/{root}/{version}{namespace}/{}s/{name}", kind.to_lowercase()))
}

/// `Deployment coredns`.
pub fn title(object: &Value) -> String {
    let parts = [&object["kind"], &object["metadata"]["name"]];
    parts.map(|part| part.as_str().unwrap_or_default()).join(" ")
}

/// The object at `path`, or `Null`.
pub fn of<'a>(objects: &'a Objects, path: &str) -> &'a Value {
    objects.get(path).unwrap_or(&Value::Null)
}

/// What somebody chose in `object`.
pub fn content(object: &Value) -> Value {
    let mut content = object.clone();
    drop_nulls(&mut content);
    for path in READ_ONLY.iter().chain(&BOOKKEEPING).chain(&RESTART_MARKS) {
        set(&mut content, path, Value::Null);
    }
    content
}

/// `content`, such that pods which `live` started need not restart for a mark alone.
pub fn with_marks(content: &Value, live: &Value) -> Value {
    let mut marked = content.clone();
    RESTART_MARKS.iter().for_each(|path| copy(live, &mut marked, path));
    marked
}

/// The container that a workload exists for: `name`, or else its first.
pub fn main_container<'a>(workload: &'a Value, name: &str) -> Option<(usize, &'a Value)> {
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array()?;
    let index = containers.iter().position(|container| container["name"] == name).unwrap_or(0);
    Some((index, containers.get(index)?))
}

pub fn image<'a>(workload: &'a Value, name: &str) -> Option<&'a str> {
    main_container(workload, name)?.1["image"].as_str()
}

pub fn set_image(workload: &mut Value, name: &str, image: &str) {
    if let Some((index, _)) = main_container(workload, name) {
        workload["spec"]["template"]["spec"]["containers"][index]["image"] = image.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_cluster_adds_is_no_content() {
        let marks = json!({"kubectl.kubernetes.io/restartedAt": "noon"});
        let live = json!({
            "metadata": {"name": "a", "uid": "1", "annotations": {"deployment.kubernetes.io/revision": "3"}},
            "spec": {"template": {
                "metadata": {"creationTimestamp": null, "annotations": marks},
                "spec": {"volumes": [{"emptyDir": {}}]},
            }},
            "status": {"replicas": 2},
        });
        let spec = json!({"template": {"spec": {"volumes": [{"emptyDir": {}}]}}});
        assert_eq!(content(&live), json!({"metadata": {"name": "a"}, "spec": spec}));
        let marked = with_marks(&content(&live), &live);
        assert_eq!(marked["spec"]["template"]["metadata"], json!({"annotations": marks}));
    }
}

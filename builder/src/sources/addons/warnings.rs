//! What can leave a pod without its image on site, although the bundle has all that was found.

use serde_json::Value;

use super::discover::{CONTAINER_LISTS, Parts};
use super::objects::{self, field, items};

const WORKLOADS: [&str; 7] =
    ["*", "pods", "deployments", "daemonsets", "statefulsets", "jobs", "cronjobs"];

/// The warnings for one addon's objects.
pub fn of(objects: &[Value]) -> Vec<String> {
    let mut warnings = Vec::new();
    for object in objects.iter().filter(|object| !super::discover::is_test(object)) {
        if objects::kind(object) != "CustomResourceDefinition" && always_pulls(object) {
            warnings.push(format!(
                "{} pulls its image at every start, which fails without a registry: set imagePullPolicy to IfNotPresent",
                objects::title(object)
            ));
        }
    }
    if let Some(role) = objects.iter().find(|object| creates_pods(object)) {
        warnings.push(format!(
            "it may start pods of its own ({}), and an image that only its program knows cannot be found: list any under `acceptImages`",
            objects::title(role)
        ));
    }
    warnings
}

/// Kubernetes makes `Always` the default for `latest`, and for no tag.
fn always_pulls(value: &Value) -> bool {
    let pulls = |container: &Value| match (
        field(container, "/imagePullPolicy"),
        field(container, "/image"),
    ) {
        (_, "") => false,
        ("", image) => Parts::of(image).tag == Some("latest") || !Parts::of(image).is_versioned(),
        (policy, _) => policy == "Always",
    };
    match value {
        Value::Array(all) => all.iter().any(always_pulls),
        Value::Object(fields) => fields.iter().any(|(key, value)| {
            CONTAINER_LISTS.contains(&key.as_str()) && items(value, "").iter().any(pulls)
                || always_pulls(value)
        }),
        _ => false,
    }
}

fn creates_pods(role: &Value) -> bool {
    let has = |rule: &Value, list: &str, any: &[&str]| {
        items(rule, list).iter().any(|item| item.as_str().is_some_and(|item| any.contains(&item)))
    };
    matches!(objects::kind(role), "Role" | "ClusterRole")
        && items(role, "/rules").iter().any(|rule| {
            has(rule, "/apiGroups", &["*", "", "apps", "batch"])
                && has(rule, "/resources", &WORKLOADS)
                && has(rule, "/verbs", &["*", "create"])
        })
}

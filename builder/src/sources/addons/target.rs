//! Whether a patch's `target` selects an object, by kustomize's rules. kustomize says nothing of a
//! target that selects none, and to find that out from it would take a run of its own.
//!
//! Only a warning depends on this. Which objects are patched is for kustomize alone to decide.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::objects;

/// The kinds that kustomize knows to have no namespace. It takes any other to have one.
const CLUSTER_SCOPED: &str = "\
APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
ComponentStatus CustomResourceDefinition IngressClass MutatingWebhookConfiguration Namespace Node \
PersistentVolume PodSecurityPolicy PriorityClass RuntimeClass StorageClass \
ValidatingWebhookConfiguration VolumeAttachment";

/// One requirement of a label selector: `!key`, `key`, `key OPERATOR value` or `key in (values)`.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let rest = r"(?:(in|notin)\s*\(([^)]*)\)|(==?|!=|<|>)([^,]*))?";
    Regex::new(&format!(r"(!?)\s*([^\s,!=<>()]+)\s*{rest}")).expect("it is a valid expression")
});

/// A warning for each of `patches` whose `target` selects none of `objects`.
pub fn warnings(patches: &[Value], objects: &[Value]) -> Vec<String> {
    let targets = patches.iter().filter_map(|patch| patch.get("target"));
    targets
        .filter(|target| !selects_any(target, objects))
        .map(|target| format!("the target {target} of a patch selects no object"))
        .collect()
}

fn selects_any(target: &Value, objects: &[Value]) -> bool {
    // kustomize reads these keys in any case.
    let given = HashMap::<_, _>::from_iter(
        (target.as_object().into_iter().flatten())
            .filter_map(|(key, value)| Some((key.to_lowercase(), value.as_str()?))),
    );
    let given = |key: &str| given.get(key).copied().unwrap_or_default();
    // An expression that only Go can read counts as a match, which gives no false warning.
    let patterns = ["group", "version", "kind", "name", "namespace"].map(|key| {
        let pattern = Some(given(key)).filter(|pattern| !pattern.is_empty())?;
        Regex::new(&format!("^(?:{pattern})$")).ok()
    });
    objects.iter().any(|object| {
        let metadata = &object["metadata"];
        (patterns.iter().zip(identity(object)))
            .all(|(pattern, own)| pattern.as_ref().is_none_or(|it| it.is_match(own)))
            && satisfies(&metadata["labels"], given("labelselector"))
            && satisfies(&metadata["annotations"], given("annotationselector"))
    })
}

/// The group, version, kind, name and namespace that a target is compared with.
fn identity(object: &Value) -> [&str; 5] {
    let (api, kind) = (objects::field(object, "/apiVersion"), objects::kind(object));
    let (group, version) = api.split_once('/').unwrap_or(("", api));
    let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
    let namespace = match objects::field(object, "/metadata/namespace") {
        _ if is_built_in && CLUSTER_SCOPED.split(' ').any(|it| it == kind) => "_non_namespaceable_",
        "" => "default",
        own => own,
    };
    [group, version, kind, objects::field(object, "/metadata/name"), namespace]
}

/// kustomize refuses a malformed selector, so what this makes of one does not matter.
fn satisfies(labels: &Value, selector: &str) -> bool {
    REQUIREMENT.captures_iter(selector).all(|parts| {
        let either =
            |one, other| parts.get(one).or(parts.get(other)).map_or("", |it| it.as_str().trim());
        let (operator, values) = (either(3, 5), either(4, 6));
        let own = labels.get(&parts[2]).map(|value| match value {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        let is_listed = values.split(',').any(|value| Some(value.trim()) == own.as_deref());
        let numbers =
            own.as_ref().and_then(|own| own.parse::<i64>().ok()).zip(values.parse::<i64>().ok());
        match operator {
            "" => own.is_some() == parts[1].is_empty(),
            "!=" | "notin" => !is_listed,
            "<" => numbers.is_some_and(|(own, limit)| own < limit),
            ">" => numbers.is_some_and(|(own, limit)| own > limit),
            _ => is_listed,
        }
    })
}

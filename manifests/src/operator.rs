//! Addons that make pods which their objects do not describe, and which pods those are.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A container has this for an image where a webhook, such as Istio's, puts in the real one.
pub const INJECTED: &str = "auto";

const WORKLOADS: [&str; 8] =
    ["*", "pods", "deployments", "replicasets", "daemonsets", "statefulsets", "jobs", "cronjobs"];
/// Kubernetes' own roles that may make workloads.
const ROLES: [&str; 3] = ["cluster-admin", "admin", "edit"];
/// Custom resources that many addons have, and from which no pod of the addon's comes.
const PASSIVE: [&str; 9] = [
    "Certificate",
    "CiliumNetworkPolicy",
    "ClusterIssuer",
    "Issuer",
    "PodMonitor",
    "Probe",
    "PrometheusRule",
    "ServiceMonitor",
    "VerticalPodAutoscaler",
];
const GATEWAYS: &str = "gateway.networking.k8s.io";
/// Namespaces that are no one addon's own.
const SHARED: [&str; 2] = ["default", "kube-system"];

/// An object, in whichever version of its API.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// Where a pod comes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lineage {
    pub namespace: String,
    /// The Deployment or the like. A pod without one has its own owner here, or else itself.
    pub workload: Owner,
    /// The workload's owner, such as a custom resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub made_for: Option<Owner>,
}

/// What tells the pods that an addon's operator has made.
#[derive(Debug, Clone, Default)]
pub struct Reach {
    /// Those of its CRDs, and of the resources whose status it writes.
    groups: BTreeSet<String>,
    /// Its own objects.
    own: BTreeSet<Owner>,
    /// Where it runs, if it may make pods. Not every operator marks what it makes.
    namespaces: BTreeSet<String>,
    /// It may make or change pods, or has a resource for an operator.
    pub is_operator: bool,
    pub adds_containers: bool,
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn items<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}

fn has(rule: &Value, list: &str, any: &[&str]) -> bool {
    items(rule, list).iter().filter_map(Value::as_str).any(|item| any.contains(&item))
}

fn is_custom(group: &str) -> bool {
    group.contains('.') && !group.ends_with(".k8s.io")
}

/// Whether `object` gives somebody the right to make pods.
pub fn may_make_pods(object: &Value) -> bool {
    let creates = |rule: &Value| {
        has(rule, "apiGroups", &["*", "", "apps", "batch"])
            && has(rule, "resources", &WORKLOADS)
            && has(rule, "verbs", &["*", "create"])
    };
    match text(object, "/kind") {
        "Role" | "ClusterRole" => items(object, "rules").iter().any(creates),
        "RoleBinding" | "ClusterRoleBinding" => {
            text(object, "/roleRef/kind") == "ClusterRole"
                && ROLES.contains(&text(object, "/roleRef/name"))
        }
        _ => false,
    }
}

/// Whether `object` is a webhook that changes pods.
pub fn may_add_containers(object: &Value) -> bool {
    let mut rules = items(object, "webhooks").iter().flat_map(|hook| items(hook, "rules"));
    let takes_all =
        |rule| has(rule, "apiGroups", &["", "*"]) && has(rule, "resources", &["*", "*/*"]);
    object["kind"] == "MutatingWebhookConfiguration"
        && rules.any(|rule| has(rule, "resources", &["pods"]) || takes_all(rule))
}

/// The groups of the custom resources that `object` gives somebody the right to make, and from
/// which pods may come.
pub fn ordered_groups(object: &Value) -> impl Iterator<Item = &str> {
    let is_passive = |plural: &str| {
        let stem = |kind: &str| kind.trim_end_matches('y').to_lowercase();
        plural.contains('/') || PASSIVE.iter().any(|kind| plural.starts_with(&stem(kind)))
    };
    let creates = move |rule: &&Value| {
        let mut resources = items(rule, "resources").iter().filter_map(Value::as_str);
        has(rule, "verbs", &["*", "create"]) && !resources.all(is_passive)
    };
    let groups =
        items(object, "rules").iter().filter(creates).flat_map(|it| items(it, "apiGroups"));
    groups.filter_map(Value::as_str).filter(|it| is_custom(it))
}

/// The API group that `object` defines, if it is a CRD.
pub fn defined_group(object: &Value) -> Option<&str> {
    (object["kind"] == "CustomResourceDefinition").then(|| text(object, "/spec/group"))
}

impl Owner {
    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Self { group: group.into(), kind: kind.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(
            text(object, "/apiVersion"),
            text(object, "/kind"),
            text(object, "/metadata/name"),
        )
    }

    /// Whether it is a custom resource from which pods may come.
    pub fn is_for_an_operator(&self) -> bool {
        (is_custom(&self.group) || self.kind == "Gateway") && !PASSIVE.contains(&self.kind.as_str())
    }
}

impl Reach {
    /// `namespace` is that of the objects that name none.
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>, namespace: &str) -> Self {
        let (mut reach, mut makes_pods, mut controlled) = (Self::default(), false, Vec::new());
        for object in objects {
            reach.groups.extend(defined_group(object).map(Into::into));
            let is_controlled = |it: &Value| it.as_str().is_some_and(|it| it.ends_with("/status"));
            let rules = items(object, "rules")
                .iter()
                .filter(|it| items(it, "resources").iter().any(is_controlled));
            let groups = rules.flat_map(|it| items(it, "apiGroups")).filter_map(Value::as_str);
            controlled.extend(groups);
            reach.own.insert(Owner::of(object));
            if object.pointer("/spec/template/spec/containers").is_some() {
                let own = Some(text(object, "/metadata/namespace")).filter(|it| !it.is_empty());
                reach.namespaces.insert(own.unwrap_or(namespace).into());
            }
            makes_pods |= may_make_pods(object);
            reach.adds_containers |= may_add_containers(object);
        }
        controlled.retain(|it| is_custom(it) || makes_pods && *it == GATEWAYS);
        reach.groups.extend(controlled.into_iter().map(Into::into));
        reach.namespaces.retain(|it| makes_pods && !SHARED.contains(&it.as_str()));
        reach.is_operator =
            makes_pods || reach.adds_containers || reach.own.iter().any(Owner::is_for_an_operator);
        reach
    }

    /// Whether such a pod comes from the addon, and yet from none of its own workloads.
    pub fn has_made(&self, pod: &Lineage) -> bool {
        let is_its = |it: &Owner| self.groups.contains(&it.group) || self.own.contains(it);
        match &pod.made_for {
            Some(owner) => is_its(owner) || self.namespaces.contains(&pod.namespace),
            None if pod.workload.is_for_an_operator() && is_its(&pod.workload) => true,
            None => self.namespaces.contains(&pod.namespace) && !self.own.contains(&pod.workload),
        }
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.workload.kind, self.namespace, self.workload.name)?;
        self.made_for.iter().try_for_each(|it| write!(f, " of {} {}", it.kind, it.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_operators_pods_are_known_by_their_owner_or_else_by_its_namespace() {
        let crd = json!({"kind": "CustomResourceDefinition", "spec": {"group": "db.example"}});
        let role = json!({"kind": "Role", "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
        let spec = json!({"template": {"spec": {"containers": []}}});
        let own = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "operator"}, "spec": spec});
        let resource = |name| json!({"apiVersion": "db.example/v1", "kind": "Cluster", "metadata": {"name": name}});
        let pod = |namespace: &str, workload: &Value, made_for: Option<&Value>| Lineage {
            namespace: namespace.into(),
            workload: Owner::of(workload),
            made_for: made_for.map(Owner::of),
        };
        let (set, main) =
            (json!({"apiVersion": "apps/v1", "kind": "StatefulSet"}), resource("main"));

        let operator = Reach::of([&crd, &role, &own], "db");
        for made in
            [pod("shop", &set, Some(&main)), pod("shop", &main, None), pod("db", &set, None)]
        {
            assert!(operator.has_made(&made), "{made}");
        }
        assert!(
            !operator.has_made(&pod("db", &own, None))
                && !operator.has_made(&pod("shop", &set, None))
        );
        assert!(!Reach::of([&role, &own], "kube-system").has_made(&pod("kube-system", &set, None)));
        assert!(!Reach::of([&own], "db").has_made(&pod("db", &set, None)));

        let rules =
            json!([{"apiGroups": ["db.example", "apps"], "resources": ["clusters/status"]}]);
        let without_crds =
            Reach::of([&role, &json!({"kind": "ClusterRole", "rules": rules})], "db");
        assert!(without_crds.has_made(&pod("shop", &set, Some(&main))));
        assert!(!without_crds.has_made(&pod("shop", &set, Some(&own))));

        let rules = json!([{"apiGroups": [GATEWAYS], "resources": ["gateways/status"]}]);
        let serves = json!({"kind": "ClusterRole", "rules": rules});
        let gateway = json!({"apiVersion": format!("{GATEWAYS}/v1"), "kind": "Gateway"});
        let proxy = pod("shop", &set, Some(&gateway));
        assert!(Reach::of([&role, &serves], "db").has_made(&proxy));
        assert!(!Reach::of([&serves], "db").has_made(&proxy));

        let database = Reach::of([&main], "shop");
        assert!(database.is_operator && database.has_made(&pod("shop", &set, Some(&main))));
        assert!(!database.has_made(&pod("shop", &set, Some(&resource("other")))));
    }
}

//! Who owns which field of an object. A field goes when its last owner stops applying it, so an addon
//! that was installed by other means is adopted by taking over what those means own.

use sealift_host::json::{items, text};
use serde_json::{Value, json};

use super::object::{Id, LAST_APPLIED, annotate};

const PREFIX: &str = "sealift/";
/// Begins the annotation that [`mark`] sets.
pub const MARK: &str = "addon.sealift.dev/";
/// They write whole manifests. `kubectl edit`, `patch`, `scale` and the like have other names.
const INSTALLERS: [&str; 5] = [
    "kubectl-client-side-apply",
    "kubectl-last-applied",
    "kubectl-create",
    "kubectl-replace",
    "kubeadm",
];

/// The name under which an addon's fields are applied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Manager(pub String);

/// Without those for `status` and `scale`.
fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    items(object, "/metadata/managedFields").iter().filter(|entry| entry["subresource"].is_null())
}

/// Gives the addon a field of its own in each object. One with no field, such as a plain
/// ServiceAccount, would have no owner.
pub fn mark(objects: &mut [Value], addon: &str) {
    for object in objects {
        annotate(object, "annotations", &format!("{MARK}{addon}"), "applied");
    }
}

impl Manager {
    pub fn of_addon(name: &str) -> Self {
        Self(format!("{PREFIX}{name}"))
    }

    pub fn helm() -> Self {
        Self("helm".to_owned())
    }

    /// Its entries. They change whenever it changes the object.
    pub fn entries<'a>(&self, object: &'a Value) -> Vec<&'a Value> {
        entries(object).filter(|entry| entry["manager"] == *self.0).collect()
    }

    /// Whether another addon applies this object too.
    pub fn shares(&self, object: &Value) -> bool {
        let mut managers = entries(object).map(|entry| text(entry, "/manager"));
        managers.any(|manager| manager.starts_with(PREFIX) && manager != self.0)
    }

    /// The object, with no field of this manager's.
    pub fn released(&self, object: &Value) -> Value {
        let all = items(object, "/metadata/managedFields").iter();
        with_entries(object, all.filter(|entry| entry["manager"] != *self.0))
    }

    fn is_own(&self, entry: &Value) -> bool {
        entry["manager"] == *self.0 && entry["operation"] == "Apply"
    }

    /// Whether this manager takes the place of the entry's in `live`.
    fn succeeds(&self, entry: &Value, live: &Value) -> bool {
        let (id, manager) = (Id::of(live), text(entry, "/manager"));
        if !entry["subresource"].is_null() || self.is_own(entry) {
            return false;
        }
        // A namespace's labels and a claim's settings are more often the user's than the addon's.
        if *self == Self::helm() || id.holds_data() && !id.is_crd() {
            return manager == self.0;
        }
        let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
        let is_installer =
            INSTALLERS.contains(&manager) || manager == "kubectl" && entry["operation"] == "Apply";
        manager == self.0
            || annotations.get(format!("f:{LAST_APPLIED}")).is_some()
            || is_installer && !entries(live).any(|entry| self.is_own(entry))
    }

    /// `live` with its predecessors' fields as this manager's, if it has predecessors.
    pub fn adopted(&self, live: &Value) -> Option<Value> {
        entries(live).find(|entry| self.succeeds(entry, live))?;
        let (taken, others): (Vec<_>, Vec<_>) = items(live, "/metadata/managedFields")
            .iter()
            .partition(|entry| self.is_own(entry) || self.succeeds(entry, live));
        let mut own = (*taken.iter().max_by_key(|entry| text(entry, "/time"))?).clone();
        (own["manager"], own["operation"]) = (json!(self.0), json!("Apply"));
        taken.iter().for_each(|entry| unite(&mut own["fieldsV1"], &entry["fieldsV1"]));
        Some(with_entries(live, others.into_iter().chain([&own])))
    }

    /// A dry run of an apply keeps what only the predecessors in `live` own. This takes it out.
    pub fn without_dropped_fields(&self, applied: &Value, live: &Value) -> Value {
        let (dropped, kept): (Vec<_>, Vec<_>) = items(applied, "/metadata/managedFields")
            .iter()
            .partition(|entry| self.succeeds(entry, live));
        let kept: Vec<_> = kept.iter().map(|entry| &entry["fieldsV1"]).collect();
        let mut result = applied.clone();
        dropped.iter().for_each(|entry| drop_fields(&mut result, &entry["fieldsV1"], &kept));
        result
    }
}

fn with_entries<'a>(object: &Value, entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut object = object.clone();
    object["metadata"]["managedFields"] = entries.cloned().collect();
    object
}

fn unite(fields: &mut Value, more: &Value) {
    let (Some(fields), Some(more)) = (fields.as_object_mut(), more.as_object()) else { return };
    for (key, below) in more {
        let is_new = !fields.contains_key(key);
        let own = fields.entry(key).or_insert_with(|| below.clone());
        if !is_new && own != below {
            // An empty set stands for the field itself, which beside others is spelled ".".
            if *own == json!({}) || *below == json!({}) {
                own["."] = json!({});
            }
            unite(own, below);
        }
    }
}

/// In a set of fields, `f:` names a key of a mapping, `k:` an item by its keys, and `v:` by its value.
fn drop_fields(value: &mut Value, fields: &Value, kept: &[&Value]) {
    for (key, below) in fields.as_object().into_iter().flatten() {
        let kept: Vec<_> = kept.iter().filter_map(|fields| fields.get(key)).collect();
        let goes = kept.is_empty() && (*below == json!({}) || below.get(".").is_some());
        let child = match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(map)) if goes => map.remove(name).and(None),
            (Some(("f", name)), Value::Object(map)) => map.get_mut(name),
            (Some((_, wanted)), Value::Array(list)) => {
                let wanted: Value = serde_json::from_str(wanted).unwrap_or_default();
                let is_it = |item: &Value| match wanted.as_object() {
                    Some(keys) => keys.iter().all(|(key, value)| item[key] == *value),
                    None => *item == wanted,
                };
                list.retain(|item| !(goes && is_it(item)));
                list.iter_mut().find(|item| is_it(item))
            }
            _ => None,
        };
        if let Some(child) = child {
            drop_fields(child, below, &kept);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": fields}})
    }

    fn object(kind: &str, entries: &[&Value]) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"managedFields": entries},
            "spec": {"a": 1, "b": 2, "c": 3, "env": [{"name": "OLD"}, {"name": "NEW", "value": "x"}]}})
    }

    #[test]
    fn an_installers_fields_pass_over_and_the_users_do_not() {
        let manager = Manager::of_addon("web");
        let applied = entry("kubectl-client-side-apply", "Update", json!({"f:a": {}}));
        let server_side = entry("kubectl", "Apply", json!({"f:b": {}}));
        let edited = entry("kubectl-edit", "Update", json!({"f:c": {}}));
        let own = entry("sealift/web", "Apply", json!({"f:a": {}, "f:b": {}}));
        let installed = [&applied, &edited, &server_side];
        assert_eq!(
            manager.adopted(&object("Pod", &installed)),
            Some(object("Pod", &[&edited, &own]))
        );
        assert_eq!(manager.adopted(&object("Namespace", &installed)), None);
        // After the adoption, what the user applies is theirs.
        assert_eq!(manager.adopted(&object("Pod", &[&own, &server_side])), None);
    }

    #[test]
    fn only_what_nobody_else_owns_is_dropped() {
        let (old, new) = (r#"k:{"name":"OLD"}"#, r#"k:{"name":"NEW"}"#);
        let env = json!({".": {}, old: {".": {}}, new: {".": {}, "f:value": {}}});
        let fields = json!({"f:a": {}, "f:b": {}, "f:c": {}, "f:env": env});
        let before = entry("kubectl-create", "Update", fields);
        let edited = entry("kubectl-edit", "Update", json!({"f:c": {}}));
        let own = entry("sealift/web", "Apply", json!({"f:a": {}, "f:env": {new: {".": {}}}}));
        let (live, applied) = (object("Pod", &[&before]), object("Pod", &[&before, &edited, &own]));
        let result = Manager::of_addon("web").without_dropped_fields(&applied, &live);
        assert_eq!(result["spec"], json!({"a": 1, "c": 3, "env": [{"name": "NEW"}]}));
    }
}

//! An addon's objects: their content apart from what the cluster adds, and reading and writing them.

use std::{collections::BTreeMap, time::Duration};

use sealift_manifests::{Error, Result};
use serde_json::{Value, json};

use crate::{
    host::Host,
    kube::{ApiError, Kubectl},
};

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
const BOOKKEEPING: [&[&str]; 10] = [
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
const READ_ONLY: [&[&str]; 5] = [
    &["status"],
    &["metadata", "uid"],
    &["metadata", "generation"],
    &["metadata", "creationTimestamp"],
    &["metadata", "managedFields"],
];
/// A load balancer may still pick an API server that has just restarted.
pub const PATIENCE: Duration = Duration::from_secs(60);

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

pub fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[key])
}

/// Setting `Null` removes the field, and any mapping that this leaves empty.
pub fn set(object: &mut Value, path: &[&str], value: Value) {
    match (path, value.is_null()) {
        ([], _) => *object = value,
        ([key, rest @ ..], false) => set(&mut object[key], rest, value),
        ([key, rest @ ..], true) => {
            let Some(fields) = object.as_object_mut() else { return };
            let Some(field) = fields.get_mut(*key) else { return };
            set(field, rest, value);
            if field.is_null() || *field == json!({}) {
                fields.remove(*key);
            }
        }
    }
}

pub fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    set(to, path, get(from, path).clone());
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

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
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

/// The administrator's API, with patience for a server that is away.
pub struct Api {
    pub host: Host,
    pub kubectl: Kubectl,
}

impl Api {
    fn patiently<T>(
        &self,
        what: &str,
        mut request: impl FnMut() -> Result<T, ApiError>,
    ) -> Result<T> {
        let is_refusal = |cause: &str| {
            ["is invalid", "(Invalid)", "(Forbidden)", "(BadRequest)", "denied the request"]
                .iter()
                .any(|word| cause.contains(word))
                || cause.starts_with("* ")
        };
        self.host.wait_until(what, PATIENCE, || match request() {
            Err(ApiError::Other(cause)) if is_refusal(&cause) => {
                Ok(Err(Error::refused(format!("the API server refuses {what}: {cause}"))))
            }
            outcome => Ok(Ok(outcome?)),
        })?
    }

    /// `Null` if it does not exist.
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(self.patiently(path, || self.kubectl.get_if_exists(path))?.unwrap_or_default())
    }

    /// Those of `paths` that exist.
    pub fn read<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Result<Objects> {
        let all = paths.into_iter().map(|path| Ok((path.clone(), self.get(path)?)));
        let mut objects: Objects = all.collect::<Result<_>>()?;
        objects.retain(|_, object| !object.is_null());
        Ok(objects)
    }

    /// Makes or replaces `object`, and returns it as the server has it.
    pub fn write(&self, object: &Value) -> Result<Value> {
        self.send(object, "fieldManager=sealift")
    }

    /// The content that `object` would have once written, with the server's defaults. With `strict`,
    /// an unknown field is an error.
    pub fn completed(&self, object: &Value, strict: bool) -> Result<Value> {
        let validation = if strict { "Strict" } else { "Ignore" };
        Ok(content(&self.send(object, &format!("dryRun=All&fieldValidation={validation}"))?))
    }

    fn send(&self, object: &Value, query: &str) -> Result<Value> {
        let path = path_of(object).ok_or_else(|| Error::failed("an object has no name"))?;
        self.patiently(&format!("the {}", title(object)), || {
            let (mut body, live) = (object.clone(), self.kubectl.get_if_exists::<Value>(&path)?);
            READ_ONLY.iter().for_each(|field| set(&mut body, field, Value::Null));
            let Some(live) = live else {
                set(&mut body, &["metadata", "resourceVersion"], Value::Null);
                let (collection, _) = path.rsplit_once('/').unwrap_or_default();
                return self.kubectl.post(&format!("{collection}?{query}"), &body);
            };
            BOOKKEEPING.iter().for_each(|field| copy(&live, &mut body, field));
            self.kubectl.put(&format!("{path}?{query}"), &body)
        })
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.patiently(path, || match self.kubectl.delete(path) {
            Err(ApiError::NotFound(_)) => Ok(()),
            outcome => outcome,
        })
    }

    /// Makes each of `paths` what it is in `objects`, or removes it if it is not there.
    pub fn put_back<'a>(
        &self,
        objects: &Objects,
        paths: impl IntoIterator<Item = &'a String>,
    ) -> Result<()> {
        let marked = |object: &Value| with_marks(&content(object), object);
        for path in paths {
            match (objects.get(path), self.get(path)?) {
                (None, Value::Null) => {}
                (None, _) => self.delete(path)?,
                (Some(object), live) if marked(object) == marked(&live) => {}
                (Some(object), _) => drop(self.write(object)?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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

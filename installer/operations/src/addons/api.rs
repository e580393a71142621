//! Reading and writing objects of any kind, with the administrator's kubectl.

use std::time::Duration;

use sealift_host::{Finished, Host, feed};
use sealift_kube::Kubectl;
use sealift_manifests::{Error, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    discovery::Discovery,
    object::{Id, Objects, stub},
};
use crate::job::Job;

/// For one kubectl, which may have some hundred objects to write.
const TIMEOUT: Duration = Duration::from_secs(600);
const STDIN: &str = "--filename=-";

pub struct Api {
    pub host: Host,
    pub kubectl: Kubectl,
    pub discovery: Discovery,
    /// How long a passing trouble is borne, and a rollout that makes no progress.
    pub patience: Duration,
    /// Holds kubectl's cache, so that looking leaves nothing behind.
    scratch: TempDir,
}

/// Whether the server judged the object. A webhook that is not up yet, a kind that is not served yet
/// and an outage all pass.
pub fn is_lasting(error: &Error) -> bool {
    let signs = [
        " is invalid",
        "(Invalid)",
        "(BadRequest)",
        "(RequestEntityTooLarge)",
        "denied the request",
        "denied request",
        "failed to create typed patch object",
        "error validating data",
    ];
    signs.iter().any(|sign| error.message.contains(sign))
}

impl Api {
    pub fn new(job: &Job) -> Result<Self> {
        Self::with(job.node.host.clone(), job.node.admin_api()?, job.options.health_timeout)
    }

    pub fn with(host: Host, kubectl: Kubectl, patience: Duration) -> Result<Self> {
        let discovery = Discovery::new(kubectl.clone());
        Ok(Self { scratch: host.scratch()?, host, kubectl, discovery, patience })
    }

    /// Tries again until the server has judged, or the patience is over.
    pub fn patiently<T>(&self, request: impl FnMut() -> Result<T>) -> Result<T> {
        self.wait_out(|_| true, request)
    }

    /// The same, but only for errors that `may_pass`.
    pub fn wait_out<T>(
        &self,
        may_pass: fn(&Error) -> bool,
        request: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let may_pass = |error: &Error| may_pass(error) && !is_lasting(error);
        self.host.wait_out("the API server to agree", self.patience, may_pass, request)
    }

    fn finished(&self, args: &[&str], input: Value) -> Result<Finished> {
        let cache = format!("--cache-dir={}", self.scratch.path().display());
        let command = self.kubectl.command().args([&cache, "--request-timeout=60s"]).args(args);
        let input = feed(input.to_string(), "kubectl");
        self.host.system.run(&command.timeout(TIMEOUT), Some(input))
    }

    /// Returns the objects that kubectl printed.
    fn run(&self, args: &[&str], input: Value) -> Result<Vec<Value>> {
        let finished = self.finished(args, input)?;
        if !finished.succeeded() {
            let complaint = finished.complaint();
            let lines = complaint.lines().filter(|line| !line.starts_with("Warning:"));
            return Err(Error::failed(Vec::from_iter(lines.map(shortened)).join(" ")));
        }
        Ok(match serde_json::from_str::<Value>(&finished.stdout) {
            Ok(mut list) if list["kind"] == "List" => {
                serde_json::from_value(list["items"].take()).unwrap_or_default()
            }
            Ok(object) => vec![object],
            Err(_) if finished.stdout.trim().is_empty() || args[0] == "delete" => Vec::new(),
            Err(cause) => {
                return Err(Error::failed(format!("cannot read kubectl's reply: {cause}")));
            }
        })
    }

    fn run_on(&self, args: &[&str], objects: Vec<Value>) -> Result<Objects> {
        if objects.is_empty() {
            return Ok(Objects::new());
        }
        let printed = self.run(
            &[args, &[STDIN]].concat(),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}),
        )?;
        Ok(printed.into_iter().map(|object| (Id::of(&object), object)).collect())
    }

    /// Stubs, in versions that are served. An object of a kind that is not served cannot exist.
    fn served<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> Result<Vec<Value>> {
        let mut stubs = Vec::new();
        for mut stub in objects.into_iter().map(stub) {
            if let Some(served) = self.discovery.find(&stub)? {
                stub["apiVersion"] = json!(served.api_version);
                stubs.push(stub);
            }
        }
        Ok(stubs)
    }

    /// Those of the objects that exist, as they are now.
    pub fn get<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> Result<Objects> {
        let args = ["get", "--ignore-not-found", "--output=json", "--show-managed-fields"];
        self.run_on(&args, self.served(objects)?)
    }

    /// Applies on the server's side, and takes over every field that the objects set.
    pub fn apply(&self, objects: &[&Value], manager: &str, dry_run: bool) -> Result<Objects> {
        let args = [
            "apply",
            "--server-side",
            "--force-conflicts",
            &format!("--field-manager={manager}"),
            if dry_run { "--dry-run=server" } else { "--dry-run=none" },
            "--output=json",
            "--show-managed-fields",
        ];
        self.run_on(&args, objects.iter().copied().cloned().collect())
    }

    /// What the server says against applying `object`. Of a single refusal kubectl prints only the
    /// causes, which hides whether a webhook gave them; of two it prints the server's whole message.
    pub fn complaint_in_full(&self, object: &Value, manager: &str) -> Result<String> {
        let manager = format!("--field-manager={manager}");
        let args =
            ["apply", "--server-side", "--force-conflicts", &manager, "--dry-run=server", STDIN];
        let twice = json!({"apiVersion": "v1", "kind": "List", "items": [object, object]});
        Ok(self.finished(&args, twice)?.stderr)
    }

    /// Returns once they are gone.
    pub fn delete<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> Result<()> {
        let timeout = format!("--timeout={}s", self.patience.min(TIMEOUT / 2).as_secs().max(1));
        self.run_on(&["delete", "--ignore-not-found", &timeout], self.served(objects)?).map(drop)
    }

    fn collection(&self, object: &Value) -> Result<String> {
        let id = Id::of(object);
        let served = self.discovery.find(object)?;
        let unknown = || Error::failed(format!("the API server has no kind {}", id.kind));
        Ok(served.ok_or_else(unknown)?.collection(&id))
    }

    /// Writes the object as it stands. Plain `kubectl replace` would rewrite an annotation.
    pub fn put(&self, object: &Value, manager: &str, dry_run: bool) -> Result<Value> {
        let (collection, name) = (self.collection(object)?, Id::of(object).name);
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{collection}/{name}?fieldManager={manager}{dry_run}");
        Ok(self.run(&["replace", "--raw", &path, STDIN], object.clone())?.pop().unwrap_or_default())
    }

    pub fn create(&self, object: &Value, manager: &str, dry_run: bool) -> Result<()> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={manager}{dry_run}", self.collection(object)?);
        self.run(&["create", "--raw", &path, STDIN], object.clone()).map(drop)
    }

    /// Gives the live object the owners that `object` has, whatever a controller writes meanwhile.
    pub fn set_owners(&self, object: &Value) -> Result<()> {
        let Id { group, kind, namespace, name } = Id::of(object);
        let (resource, namespace) = (format!("{kind}.{group}"), format!("--namespace={namespace}"));
        // An empty list would change nothing.
        let owners = object["metadata"].get("managedFields").cloned().unwrap_or(json!([{}]));
        let flags =
            ["patch", &namespace, "--type=merge", "--patch-file=/dev/stdin", "--output=json"];
        let args = [&flags[..], &["--", resource.trim_end_matches('.'), &name]].concat();
        self.run(&args, json!({"metadata": {"managedFields": owners}})).map(drop)
    }
}

/// A refusal quotes the whole value, such as a pod template, between the field and the reason.
pub fn shortened(line: &str) -> String {
    const KEPT: usize = 200;
    if line.len() <= 3 * KEPT {
        return line.to_owned();
    }
    let (head, tail) = (line.floor_char_boundary(KEPT), line.ceil_char_boundary(line.len() - KEPT));
    format!("{} … {}", &line[..head], &line[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_judgement_of_the_object_lasts() {
        let template = "é".repeat(2000);
        let job =
            format!(r#"The Job "a" is invalid: spec.template: {template}: field is immutable"#);
        for (complaint, lasting) in [
            (shortened(&job).as_str(), true),
            (r#"The Service "a" is invalid: spec.ports: Required value"#, true),
            (r#"admission webhook "a.example" denied the request: no"#, true),
            (
                "(Forbidden): ValidatingAdmissionPolicy 'a' with binding 'a' denied request: no",
                true,
            ),
            (r#"(InternalError): failed calling webhook "a": connection refused"#, false),
            (r#"no matches for kind "Widget" in version "example.com/v1""#, false),
            ("The connection to the server 10.0.0.1:6443 was refused", false),
        ] {
            let error = Error::failed(complaint);
            assert_eq!(is_lasting(&error), lasting, "{error}");
        }
    }
}

//! kubectl and an API server in memory, for the tests of what is deleted.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use jiff::Timestamp;
use sealift_host::{Command, Feed, Finished, Host, Running, System, json::items};
use sealift_kube::Kubectl;
use sealift_manifests::Result;
use serde_json::{Value, json};

use super::{
    api::Api,
    object::{Id, Objects},
};

const KINDS: [&str; 5] = ["ConfigMap", "Secret", "Deployment", "StatefulSet", "Job"];

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    /// What the server says to any change of these, while they exist.
    pub refusals: BTreeMap<Id, String>,
    pub admits_creation: bool,
    pub deleted: Vec<Id>,
    elapsed: Duration,
}

pub struct Server(Mutex<State>);

impl Server {
    pub fn with(objects: impl IntoIterator<Item = Value>) -> Arc<Self> {
        let objects = objects.into_iter().map(|object| (Id::of(&object), object)).collect();
        Arc::new(Self(Mutex::new(State { objects, admits_creation: true, ..State::default() })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn finds_immutable(&self, object: &Value) {
        let id = Id::of(object);
        let subject = format!("{}.{} {:?}", id.kind, id.group, id.name);
        let said = format!("(Invalid): {subject} is invalid: spec.selector: field is immutable");
        self.state().refusals.insert(id, said);
    }

    pub fn api(self: &Arc<Self>) -> Api {
        let host = Host::new("/nonexistent", self.clone());
        let kubectl = Kubectl::new(&host, Path::new("kubectl"), "/admin.conf");
        Api::with(host, kubectl, Duration::from_secs(3)).unwrap()
    }
}

impl State {
    fn answer(&mut self, args: &[String], input: &Value) -> Result<Value, String> {
        let has = |word: &str| args.iter().any(|arg| arg.contains(word));
        let verb = args.iter().find(|arg| !arg.starts_with('-')).unwrap();
        let listed = Vec::from_iter(items(input, "/items").iter().map(Id::of));
        let is_dry = has("dryRun=All") || has("--dry-run=server");
        match (verb.as_str(), has("--raw")) {
            ("get", true) => {
                let kind = |kind| json!({"kind": kind, "name": "objects", "namespaced": true});
                Ok(json!({"resources": KINDS.map(kind), "metadata": {}, "items": []}))
            }
            ("get", false) => {
                let found = Vec::from_iter(listed.iter().filter_map(|id| self.objects.get(id)));
                Ok(json!({"kind": "List", "items": found}))
            }
            ("delete", _) => {
                self.objects.retain(|id, _| !listed.contains(id));
                self.refusals.retain(|id, _| !listed.contains(id));
                self.deleted.extend(listed);
                Ok(json!({}))
            }
            ("create", _) if !self.admits_creation => {
                Err(r#"(Forbidden): admission webhook "a" denied the request: no"#.into())
            }
            ("create", _) if self.objects.contains_key(&Id::of(input)) => {
                Err("(AlreadyExists): it exists".into())
            }
            ("create" | "replace", _) => self.write(input, is_dry),
            ("apply", _) => self.write(&input["items"][0], is_dry),
            _ => Ok(json!({})),
        }
    }

    fn write(&mut self, object: &Value, is_dry: bool) -> Result<Value, String> {
        if let Some(refusal) = self.refusals.get(&Id::of(object)) {
            return Err(refusal.clone());
        }
        if !is_dry {
            self.objects.insert(Id::of(object), object.clone());
        }
        Ok(object.clone())
    }
}

impl System for Server {
    fn run(&self, command: &Command, feed: Option<Feed>) -> Result<Finished> {
        let mut input = Vec::new();
        feed.map_or(Ok(()), |feed| feed(&mut input))?;
        let input = serde_json::from_slice(&input).unwrap_or_default();
        let (code, stdout, stderr) = match self.state().answer(&command.args, &input) {
            Ok(reply) => (0, reply.to_string(), String::new()),
            Err(status) => (1, String::new(), format!("Error from server {status}\n")),
        };
        Ok(Finished { code: Some(code), stdout, stderr })
    }

    fn start(&self, command: &Command) -> Result<Box<dyn Running>> {
        unreachable!("{command} &")
    }

    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn elapsed(&self) -> Duration {
        self.state().elapsed
    }

    fn sleep(&self, duration: Duration) {
        self.state().elapsed += duration;
    }

    fn say(&self, _: &str) {}

    fn take_over(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

//! One try at a version of an addon. Nothing is changed before the record holds how it was, so the
//! way back is the same after an earlier version, an adoption, a first install, and a cut.

use std::collections::BTreeSet;

use sealift_manifests::{Error, ErrorKind, Result, addon::Addon};
use serde_json::Value;

use super::{
    api::{Api, is_immutable},
    object::{self, Id, Wave, stub},
    ownership::Manager,
    record::{Before, Detail, Record, Summary},
    rollout::Rollout,
};
use crate::{host::STATE, json::remove, options::Options, plan};

pub struct Attempt<'a> {
    pub api: &'a Api,
    pub addon: &'a Addon,
    pub options: &'a Options,
    pub record: Record,
    /// Objects whose pods may explain a failure.
    pub suspects: Vec<Value>,
}

impl<'a> Attempt<'a> {
    pub fn new(api: &'a Api, addon: &'a Addon, options: &'a Options) -> Result<Self> {
        let record = api
            .wait_out(|error| error.kind == ErrorKind::Failed, || Record::load(api, &addon.name))?;
        Ok(Self { api, addon, options, record, suspects: Vec::new() })
    }

    pub fn say(&self, line: impl std::fmt::Display) {
        self.api.host.say(format!("{}: {line}", self.addon.name));
    }

    /// Records how these objects are now, unless an attempt that was cut off has done so.
    pub fn cover<'o>(&mut self, objects: impl IntoIterator<Item = &'o Value>) -> Result<()> {
        let before = &mut self.record.detail.before;
        let mut covered: BTreeSet<_> =
            before.present.iter().chain(&before.absent).map(Id::of).collect();
        let new: Vec<_> = objects.into_iter().filter(|it| covered.insert(Id::of(it))).collect();
        let mut live = self.api.patiently(|| self.api.get(new.iter().copied()))?;
        for object in new {
            match live.remove(&Id::of(object)) {
                Some(present) => before.present.push(present),
                None => before.absent.push(stub(object)),
            }
        }
        self.record.summary.unfinished = Some(self.addon.version.clone());
        self.record.save(self.api, &self.addon.name)
    }

    /// Whether an object that cannot be changed in place may be deleted and made anew.
    pub fn may_replace(&self, id: &Id) -> bool {
        id.is_job() || self.options.replaces_addon_objects() && !id.holds_data()
    }

    pub fn rollout<'o>(&'o self, objects: impl IntoIterator<Item = &'o Value>) -> Rollout<'o> {
        let mut rollout = Rollout::new(self.api, objects);
        rollout.excuses_nodes = self.options.skips_unready_workers();
        rollout
    }

    pub fn succeed(self, detail: Detail) -> Result<()> {
        let summary = Summary {
            version: Some(self.addon.version.clone()),
            fingerprint: Some(plan::fingerprint(self.addon)),
            ..Summary::default()
        };
        Record { summary, detail }.save(self.api, &self.addon.name)
    }

    /// Goes back, and returns the error that tells all. `undo` comes before the objects are restored.
    pub fn fail(mut self, cause: Error, undo: impl FnOnce(&Self) -> Result<()>) -> Error {
        let mut lines = vec![cause.message];
        lines.extend(self.evidence());
        self.say(format!(
            "going back, since {} has failed: {}",
            self.addon.version,
            lines.join("\n")
        ));
        let restored = self.remove_replacements().and_then(|()| {
            // The objects are worth restoring even if Helm could not.
            let undone = undo(&self);
            self.restore().and_then(|left| undone.map(|()| left))
        });
        let ended = restored.and_then(|left| {
            lines.extend(left);
            let before = std::mem::take(&mut self.record.detail.before);
            let summary = &mut self.record.summary;
            (summary.unfinished, summary.taken_back) = (None, Some(self.addon.version.clone()));
            self.record.save(self.api, &self.addon.name).map(|()| before)
        });
        lines.push(match ended {
            Ok(before) => self.outcome(&before),
            Err(error) => {
                format!("Going back has failed too, so the addon may be half changed: {error}")
            }
        });
        Error { hint: cause.hint, ..Error::failed(lines.join("\n")) }.or_hint(
            "remove the cause and run the same command again, or mend the addon in a new bundle",
        )
    }

    /// The pods to blame. They are about to go, so their logs are kept.
    fn evidence(&self) -> Vec<String> {
        let culprits = self.rollout(&self.suspects).culprits().unwrap_or_default();
        let logs = culprits
            .iter()
            .filter_map(|it| Some(format!("== {}\n{}", it.description, it.log.as_ref()?)));
        let (logs, path) =
            (String::from_iter(logs), format!("{STATE}/addon-{}.log", self.addon.name));
        let is_kept = !logs.is_empty() && self.api.host.write(&path, 0o600, logs).is_ok();
        let kept = is_kept.then(|| format!("The end of each log is in {path}."));
        culprits.into_iter().map(|culprit| culprit.description).chain(kept).collect()
    }

    fn outcome(&self, before: &Before) -> String {
        let done = match &self.record.summary.version {
            Some(version) => format!("It was rolled back to {version}"),
            None if before.present.is_empty() => "It was removed again".to_owned(),
            None => "It was rolled back to how it was before".to_owned(),
        };
        let mut rollout = self.rollout(before.present.iter().filter(|it| !Id::of(it).is_job()));
        rollout.frees_stuck_pods = true;
        match rollout.wait() {
            Ok(()) => format!("{done}."),
            Err(error) => format!("{done}, which is not ready either: {error}"),
        }
    }

    /// What was made anew because it could not be changed cannot be changed back either.
    fn remove_replacements(&self) -> Result<()> {
        let (api, before) = (self.api, &self.record.detail.before);
        api.discovery.forget();
        let live = api.patiently(|| api.get(&before.present))?;
        let replaced = before.present.iter().filter(|old| {
            let id = Id::of(old);
            let is_other = |now: &Value| now["metadata"]["uid"] != old["metadata"]["uid"];
            self.may_replace(&id) && live.get(&id).is_some_and(is_other)
        });
        api.patiently(|| api.delete(replaced.clone()))
    }

    /// Returns a line for each object that stays as the failed version made it.
    fn restore(&self) -> Result<Vec<String>> {
        let (api, before) = (self.api, &self.record.detail.before);
        let managers = [Manager::of_addon(&self.addon.name), Manager::helm()];
        let live = api.patiently(|| api.get(before.absent.iter().chain(&before.present)))?;
        let (mut left, mut added) = (Vec::new(), Vec::new());
        for (id, now) in before.absent.iter().filter_map(|stub| live.get_key_value(&Id::of(stub))) {
            if id.holds_data() {
                left.push(format!("The new {id} stays, since deleting it could delete data."));
            } else if managers.iter().any(|manager| !manager.entries(now).is_empty()) {
                added.push(now);
            }
        }
        // A new webhook with broken pods could refuse the old objects. All else that is new goes
        // last, since a finalizer may hold it up while the old pods are needed.
        let (webhooks, added): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|it| Id::of(it).wave() == Wave::Webhooks);
        let mut failure = api.patiently(|| api.delete(webhooks.iter().copied()));
        for old in object::waves(&before.present).concat() {
            let id = Id::of(old);
            let is_untouched = live.get(&id).is_some_and(|now| {
                managers.iter().all(|manager| manager.entries(now) == manager.entries(old))
            });
            if is_untouched || id.is_job() {
                continue;
            }
            match api.patiently(|| put_back(api, old, &managers[0])) {
                Err(error) if id.holds_data() => left.push(format!("{id} stays changed: {error}")),
                outcome => failure = failure.and(outcome.map_err(|error| error.about(id))),
            }
        }
        for wave in object::waves(added).into_iter().rev() {
            failure = failure.and(api.patiently(|| api.delete(wave.iter().copied())));
        }
        failure.map(|()| left)
    }
}

/// A write makes its writer the owner of what it changes, so the old owners take a second one.
fn put_back(api: &Api, old: &Value, Manager(manager): &Manager) -> Result<()> {
    let mut old = old.clone();
    remove(&mut old, "/metadata", &["uid", "resourceVersion", "creationTimestamp", "generation"]);
    let put = |now: &Value| {
        let mut old = old.clone();
        old["metadata"]["resourceVersion"] = now["metadata"]["resourceVersion"].clone();
        api.put(&old, manager, false).map(drop)
    };
    match api.get([&old])?.values().next().map(put) {
        Some(Err(error)) if is_immutable(&error) && !Id::of(&old).holds_data() => {
            api.delete([&old]).and_then(|()| api.create(&old, manager))
        }
        Some(written) => written,
        None => api.create(&old, manager),
    }?;
    api.set_owners(&old)
}

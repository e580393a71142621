//! What restoring a snapshot would take back, object by object. It compares etcd's keys and their
//! revisions, so it reads no value and needs no API server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use sealift_manifests::text;
use sealift_this_node::etcd::Revisions;
use serde::Serialize;

use crate::addons::record;

/// These are rewritten all the time, and nobody misses them.
const CHATTER: [&str; 4] = ["events/", "leases/", "masterleases/", "peerserverleases/"];
const NAMED_PER_KIND: usize = 8;

/// Objects as `resource/namespace/name`.
#[derive(Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Losses {
    /// Made since the snapshot: they will be gone.
    pub created: Vec<String>,
    /// They will be as they were.
    pub changed: Vec<String>,
    /// They will be back.
    pub deleted: Vec<String>,
}

impl Losses {
    pub fn between(snapshot: &Revisions, now: &Revisions) -> Self {
        let names = |keys: &Revisions, keep: &dyn Fn(&String, &u64) -> bool| {
            let objects = keys
                .iter()
                .filter(|(key, revision)| keep(key, revision))
                .filter_map(|(key, _)| key.get(1..)?.split_once('/'));
            objects
                .map(|(_prefix, name)| name.to_owned())
                .filter(|name| !CHATTER.iter().any(|kind| name.starts_with(kind)))
                .collect()
        };
        Self {
            created: names(now, &|key, _| !snapshot.contains_key(key)),
            changed: names(now, &|key, revision| {
                snapshot.get(key).is_some_and(|then| then != revision)
            }),
            deleted: names(snapshot, &|key, _| !now.contains_key(key)),
        }
    }

    /// The addons that sealift has applied since the snapshot, going by their records.
    pub fn addons(&self) -> BTreeSet<&str> {
        let secrets = self
            .created
            .iter()
            .chain(&self.changed)
            .filter_map(|it| it.strip_prefix("secrets/kube-system/"));
        secrets.filter_map(|name| name.strip_prefix(record::PREFIX)?.split('.').next()).collect()
    }
}

impl fmt::Display for Losses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (fate, objects) in [
            ("will be gone", &self.created),
            ("will be as they were", &self.changed),
            ("will be back", &self.deleted),
        ] {
            let mut by_kind: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
            for (kind, name) in
                objects.iter().map(|object| object.split_once('/').unwrap_or(("other", object)))
            {
                // etcd's keys have kept the first name of Nodes.
                by_kind
                    .entry(if kind == "minions" { "nodes" } else { kind })
                    .or_default()
                    .push(name);
            }
            writeln!(f, "  {} {fate}", text::count(objects.len(), "object"))?;
            for (kind, names) in by_kind {
                writeln!(f, "    {kind}: {}", text::some_of(names, NAMED_PER_KIND).join(", "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_has_its_fate_and_chatter_has_none() {
        let keys = |keys: &[(&str, u64)]| {
            keys.iter().map(|(key, revision)| (format!("/registry/{key}"), *revision)).collect()
        };
        let then = keys(&[
            ("pods/a/same", 1),
            ("pods/a/edited", 2),
            ("secrets/a/removed", 3),
            ("leases/a/b", 4),
        ]);
        let now = keys(&[
            ("pods/a/same", 1),
            ("pods/a/edited", 7),
            ("configmaps/a/new", 8),
            ("leases/a/b", 9),
        ]);
        let expected = Losses {
            created: vec!["configmaps/a/new".into()],
            changed: vec!["pods/a/edited".into()],
            deleted: vec!["secrets/a/removed".into()],
        };
        assert_eq!(Losses::between(&then, &now), expected);
    }

    #[test]
    fn an_addon_goes_back_if_its_record_does() {
        let secrets = |names: &[&str]| names.iter().map(|name| format!("secrets/{name}")).collect();
        let losses = Losses {
            created: secrets(&["kube-system/sealift-addon.web", "default/sealift-addon.other"]),
            changed: secrets(&["kube-system/sealift-addon.cni", "kube-system/token"]),
            deleted: Vec::new(),
        };
        assert_eq!(losses.addons(), ["cni", "web"].into());
    }
}

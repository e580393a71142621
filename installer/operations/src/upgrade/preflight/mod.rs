//! Preflight: all that can be known in advance, reported together. No check changes anything.
//!
//! A new check is one file with a `check` function, one line in a list below, and a row in
//! `docs/preflight.md`. An `Err` means "could not check". A check also runs when an interrupted upgrade
//! is resumed, so it must accept every state that an upgrade passes through. The cluster's checks make
//! no request per node or pod.

mod addon_images;
mod addon_merge;
mod addon_objects;
mod addon_replacements;
mod addon_values;
mod admission;
mod bare_pods;
mod certificates;
pub(crate) mod cgroup_v1;
mod clock_skew;
mod cluster_api;
pub(crate) mod component_flags;
mod configuration;
mod container_runtime;
pub mod containerd_version;
mod corefile;
pub(crate) mod crio_version;
mod disk_space;
mod disruption_budgets;
mod etcd_data;
mod etcd_health;
pub(crate) mod etcd_version;
mod explain;
mod files;
pub(crate) mod flags_and_gates;
mod hand_edits;
mod helm_deletions;
mod helm_releases;
mod helm_values;
mod images_present;
pub(crate) mod kubeadm;
mod local_storage;
mod maintenance;
mod nodes_ready;
mod package_edits;
mod package_managed;
mod package_rollback;
mod package_transaction;
mod paths;
mod pinned_addons;
pub(crate) mod pod_images;
mod removed_addons;
mod removed_apis;
mod static_pod_files;
mod stuck_pods;
pub mod support;
mod system_pods;
pub(crate) mod version_skew;

use std::collections::BTreeSet;

pub use explain::{explain, refuse_if_unwritable};
use sealift_engine::finding::{Finding, NODES_READY};
use sealift_engine::options::Skipped;
use sealift_manifests::Result;
use support::subject::{ClusterSubject, NodeSubject};

use super::observed;
use crate::config::{self, HAND_EDITS};
use crate::job::Job;

pub const CONTAINERD_VERSION: &str = "containerd-version";
pub const POD_IMAGES: &str = "pod-images";
const ADMISSION: &str = "admission";
const CERTIFICATES: &str = "certificates";
const ETCD_HEALTH: &str = "etcd-health";
const STATIC_PODS: &str = "static-pods";

type Check<Subject> = (&'static str, fn(&Subject) -> Result<Vec<Finding>>);

fn node_checks<'a>() -> Vec<Check<NodeSubject<'a>>> {
    vec![
        ("paths", paths::check),
        ("cluster-api", cluster_api::check),
        ("container-runtime", container_runtime::check),
        (CONTAINERD_VERSION, containerd_version::check),
        ("new-runtime", maintenance::check_runtime),
        ("crio-version", crio_version::check),
        ("cgroup-v1", cgroup_v1::check),
        (CERTIFICATES, certificates::check),
        ("disk-space", disk_space::check),
        ("package-managed", package_managed::check),
        ("package-transaction", package_transaction::check),
        ("package-transaction", maintenance::check_packages),
        ("package-edits", package_edits::check),
        ("package-rollback", package_rollback::check),
        ("files", files::check),
        ("images-present", images_present::check),
        ("kubeadm", kubeadm::check),
        ("flags-and-gates", flags_and_gates::check),
        ("flags-and-gates", component_flags::check),
        (STATIC_PODS, static_pod_files::check),
        ("etcd-data", etcd_data::check),
        (ADMISSION, admission::check_node),
        (config::CHECK, configuration::check),
        (HAND_EDITS, hand_edits::check),
        ("version-skew", version_skew::check_node),
    ]
}

fn cluster_checks<'a>() -> Vec<Check<ClusterSubject<'a>>> {
    vec![
        (NODES_READY, nodes_ready::check),
        ("clock-skew", clock_skew::check),
        ("version-skew", version_skew::check),
        (ETCD_HEALTH, etcd_health::check),
        ("etcd-version", etcd_version::check),
        ("system-pods", system_pods::check),
        (ADMISSION, admission::check),
        ("removed-addons", removed_addons::check),
        ("addon-merge", addon_merge::check),
        ("pinned-addons", pinned_addons::check),
        ("corefile", corefile::check),
        ("removed-apis", removed_apis::check),
        ("disruption-budgets", disruption_budgets::check),
        ("stuck-pods", stuck_pods::check),
        ("bare-pods", bare_pods::check),
        ("local-storage", local_storage::check),
        (POD_IMAGES, pod_images::check),
        ("addon-values", addon_values::check),
        ("addon-objects", addon_objects::check),
        ("addon-replacements", addon_replacements::check),
        ("addon-images", addon_images::check),
        ("helm-releases", helm_releases::check),
        ("helm-deletions", helm_deletions::check),
        ("helm-values", helm_values::check),
    ]
}

/// Skipping one of these changes what the run does, so no single finding of theirs can be accepted.
const ONLY_WHOLE: [&str; 3] = [NODES_READY, CONTAINERD_VERSION, config::CHECK];

/// The findings of this node's own checks, accepted ones included.
pub fn of_node(job: &Job) -> Result<Vec<Finding>> {
    let observed = observed::this_node(job).map_err(|error| explain(job, error))?;
    let findings = run(node_checks(), &NodeSubject::new(job, &observed));
    Ok(judged(findings.into_iter().map(|it| it.on(&job.node.name)), &job.options.skipped))
}

/// The same for the checks that look at the whole cluster.
pub fn of_cluster(subject: &ClusterSubject) -> Vec<Finding> {
    judged(run(cluster_checks(), subject), &subject.job.options.skipped)
}

/// A check that is skipped runs too, so that the record can say what the run went on despite.
fn run<Subject>(checks: Vec<Check<Subject>>, subject: &Subject) -> Vec<Finding> {
    let outcome = |(name, check): Check<Subject>| match check(subject) {
        Ok(findings) => findings.into_iter().map(|finding| finding.named(name)).collect(),
        Err(error) => vec![Finding::could_not_check(name, error)],
    };
    checks.into_iter().flat_map(outcome).collect()
}

fn judged(findings: impl IntoIterator<Item = Finding>, skipped: &Skipped) -> Vec<Finding> {
    let judge = |finding: Finding| {
        let has_no_id = finding.id.is_none() && !ONLY_WHOLE.contains(&&*finding.check);
        skipped.mark(if has_no_id { finding.identified() } else { finding })
    };
    findings.into_iter().map(judge).collect()
}

/// A value of `--skip-check`: the name of a check, or the ID of a finding.
pub fn skippable(text: &str) -> Result<String, String> {
    let (name, id) = text.split_once('/').map_or((text, None), |(name, id)| (name, Some(id)));
    match id {
        _ if !names().contains(&name) => Err(format!("the checks are {}", names().join(", "))),
        Some(_) if ONLY_WHOLE.contains(&name) => Err(format!("{name} can only be skipped whole")),
        Some(id) if id.len() != 6 => {
            Err("an ID is as `plan` prints it, such as bare-pods/3fa2c1".into())
        }
        _ => Ok(text.to_owned()),
    }
}

/// The name of every check.
pub fn names() -> Vec<&'static str> {
    let of_node = node_checks().into_iter().map(|check| check.0);
    let of_cluster = cluster_checks().into_iter().map(|check| check.0);
    Vec::from_iter(BTreeSet::from_iter(of_node.chain(of_cluster)))
}

#[cfg(test)]
mod tests {
    use sealift_manifests::Error;

    use super::*;

    #[test]
    fn the_manual_has_a_row_for_every_check() {
        let manual = include_str!("../../../../../docs/preflight.md");
        for name in names() {
            assert!(manual.contains(&format!("\n| `{name}` |")), "{name}");
        }
    }

    #[test]
    fn a_check_that_cannot_run_is_a_finding_unless_skipped() {
        let checks: Vec<Check<()>> = vec![("a", |()| Err(Error::failed("no")))];
        let found = run(checks, &());
        assert!(found[0].unchecked && !judged(found.clone(), &Skipped::default())[0].accepted);
        assert!(judged(found, &Skipped { skip_check: vec!["a".into()] })[0].accepted);
    }

    #[test]
    fn an_id_accepts_one_finding_whatever_its_numbers_are_by_then() {
        let on = |node: &str, message| {
            Finding::new(message, "").named("disk-space").on(&node.parse().unwrap())
        };
        let id =
            judged([on("w1", "/var has 1.5 GiB free")], &Skipped::default()).remove(0).id.unwrap();
        let later = [
            on("w1", "/var has 1.4 GiB free"),
            on("w2", "/var has 1.5 GiB free"),
            on("w1", "/usr has 1.5 GiB free"),
        ];
        let judged = judged(later, &Skipped { skip_check: vec![skippable(&id).unwrap()] });
        assert_eq!(Vec::from_iter(judged.iter().map(|it| it.accepted)), [true, false, false]);
        assert!(
            ["etcd", "nodes-ready/3fa2c1", "disk-space/"].iter().all(|it| skippable(it).is_err())
        );
    }
}

//! Preflight: all that can be known in advance, reported together. No check changes anything.
//!
//! A new check is one file with a `check` function, and one line in a list below.

mod finding;
mod images_present;
mod nodes_ready;

pub use finding::{Finding, refusal};
use sealift_manifests::Result;

use crate::{
    job::{Job, Outlook},
    kube::Kubectl,
};

/// Skipping this check also leaves out the workers that it would name.
pub const NODES_READY: &str = "nodes-ready";

type Check<Subject> = (&'static str, fn(&Subject) -> Result<Vec<Finding>>);

/// Run by each node on itself. `outlook` is that node's own.
pub struct NodeSubject<'a> {
    pub job: &'a Job<'a>,
    pub outlook: &'a Outlook,
}

/// Run by a control plane, on the whole cluster.
pub struct ClusterSubject<'a> {
    pub job: &'a Job<'a>,
    pub outlook: &'a Outlook,
    /// With the administrator's credentials.
    pub api: &'a Kubectl,
}

fn node_checks<'a>() -> Vec<Check<NodeSubject<'a>>> {
    vec![("images-present", images_present::check)]
}

fn cluster_checks<'a>() -> Vec<Check<ClusterSubject<'a>>> {
    vec![(NODES_READY, nodes_ready::check)]
}

/// The findings of this node's own checks.
pub fn of_node(job: &Job) -> Result<Vec<Finding>> {
    let subject = NodeSubject { job, outlook: &job.own_outlook()? };
    Ok(run(node_checks(), &subject, &job.options.skipped)
        .into_iter()
        .map(|finding| finding.on(&job.node.name))
        .collect())
}

/// The findings of the checks that look at the whole cluster.
pub fn of_cluster(job: &Job, outlook: &Outlook, api: &Kubectl) -> Vec<Finding> {
    run(cluster_checks(), &ClusterSubject { job, outlook, api }, &job.options.skipped)
}

fn run<Subject>(checks: Vec<Check<Subject>>, subject: &Subject, skipped: &Skipped) -> Vec<Finding> {
    let outcome = |(name, check): Check<Subject>| match check(subject) {
        Ok(findings) => findings
            .into_iter()
            .map(|finding| Finding { check: name.to_owned(), ..finding })
            .collect(),
        Err(error) => vec![Finding::could_not_check(name, error)],
    };
    checks.into_iter().filter(|(name, _)| !skipped.contains(name)).flat_map(outcome).collect()
}

/// The name of every check.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = node_checks()
        .iter()
        .map(|check| check.0)
        .chain(cluster_checks().iter().map(|check| check.0))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The checks whose findings the operator accepts.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Skipped {
    /// Accept the findings of this preflight check; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub skip_check: Vec<String>,
}

impl Skipped {
    pub fn contains(&self, name: &str) -> bool {
        self.skip_check.iter().any(|skipped| skipped == name)
    }

    pub fn remove_from(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.retain(|finding| !self.contains(&finding.check));
        findings
    }
}

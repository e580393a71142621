//! `sealift-node plan`, which is also `upgrade --dry-run`.

use std::fmt;

use schemars::JsonSchema;
use sealift_bundle::Bundle;
use sealift_bundle::cli::Output;
use sealift_engine::finding::{self, Finding};
use sealift_engine::remote::Reach;
use sealift_host::Host;
use sealift_manifests::{Error, ErrorKind, NodeName, Result, platform, prints, text};
use sealift_operations::addons::Diff;
use sealift_operations::job::Job;
use sealift_operations::job::options::Options;
use sealift_operations::kubeadm_addons::forecast;
use sealift_operations::kubeadm_addons::report::Report;
use sealift_operations::upgrade::impact::Impact;
use sealift_operations::upgrade::observed::ObservedPlan;
use sealift_operations::upgrade::plan::Plan;
use sealift_operations::upgrade::preflight::support::subject::ClusterSubject;
use sealift_operations::upgrade::{Upgrade, configuration, observed, preflight};
use sealift_this_node::kubespray;
use serde::{Deserialize, Serialize};

use super::BundleArgs;
use super::cluster::flags::Forwarded;
use super::cluster::plan;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(mut_arg("skip_check", |it| it.value_parser(preflight::skippable)))]
pub struct Args {
    #[command(flatten)]
    pub bundle: BundleArgs,
    /// For `plan --cluster`: print only the findings of this node's own checks.
    #[arg(long, hide = true, conflicts_with = "cluster")]
    pub own_findings: bool,
    // Before `options`, since clap's derive takes their values out of the matches.
    #[command(flatten)]
    pub reach: Reach,
    #[command(flatten)]
    pub forwarded: Forwarded,
    #[command(flatten, next_help_heading = None)]
    pub options: Options,
}

impl Args {
    /// Verifies the bundle, and leaves out the hops after `--to`.
    pub fn open(&self, host: &Host) -> Result<Bundle> {
        let whole = self.bundle.open(host)?;
        let target = whole.manifest().target();
        let bundle = self.options.to.into_iter().try_fold(whole, Bundle::up_to)?;
        if let Some(target) = target.filter(|it| bundle.manifest().target() != Some(*it)) {
            host.say(format!("a later run without --to goes on to {target}"));
        }
        Ok(bundle)
    }
}

/// The plan, and what preflight found.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub node: NodeName,
    pub plan: Plan,
    /// On a control-plane node, if the plan has a step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
    /// What each addon in the plan changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<Diff>,
    /// CoreDNS and kube-proxy, on a control-plane node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kubeadm_addons: Vec<Report>,
    /// How the bundle's configuration differs from the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    pub findings: Vec<Finding>,
    /// Those that `--skip-check` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<Finding>,
    /// Nodes of the plan whose own checks have not run.
    pub unchecked_nodes: Vec<NodeName>,
}

impl Preview {
    /// Runs this node's checks and, on a control-plane node, the cluster's.
    pub fn new(upgrade: &Upgrade, observed: ObservedPlan) -> Result<Self> {
        let job = upgrade.job;
        let (mut findings, mut impact) = (Vec::new(), None);
        let mut unchecked = observed.plan.participants();
        let windows = observed.cluster.nodes.iter().filter(|it| platform::is_windows(&it.platform));
        let windows = text::list(windows.map(|node| &node.name));
        if !windows.is_empty() {
            job.node.host.say(format!(
                "note: sealift does not upgrade Windows nodes. Upgrade these by hand afterwards: {windows}"
            ));
        }
        if unchecked.remove(&job.node.name) {
            findings.extend(preflight::of_node(job)?);
        }
        if job.node.is_control_plane && !observed.plan.is_empty() {
            let api = job.node.admin_api()?;
            let subject = ClusterSubject::new(job, &observed, &api, &upgrade.forecasts);
            findings.extend(preflight::of_cluster(&subject));
            impact = Some(Impact::of(&subject));
        }
        let (accepted, findings) = job.options.skipped.split(findings);
        // With no step for them, CoreDNS and kube-proxy are shown at the present version.
        let (from, mut versions) = (
            observed.plan.from,
            sealift_operations::upgrade::plan::kubeadm_addon_versions(&observed.plan),
        );
        versions.extend(versions.is_empty().then_some(from));
        let has_kubeadm = job.node.is_control_plane && !job.bundle.manifest().hops.is_empty();
        let forecasts = has_kubeadm.then(|| forecast::make(job, &observed.config, from, &versions));
        Ok(Self {
            kubeadm_addons: forecasts.transpose()?.iter().flatten().map(Report::from).collect(),
            node: job.node.name.clone(),
            addons: upgrade.addon_diffs(&observed.plan),
            configuration: configuration::shown(job, &observed)?,
            plan: observed.plan,
            impact,
            findings,
            accepted,
            unchecked_nodes: unchecked.into_iter().collect(),
        })
    }

    /// Prints it. Findings make the exit code 4.
    pub fn print(&self, output: Output) -> Result<()> {
        output.print(self)?;
        finding::refuse_if_any(&self.findings)
    }
}

prints!("plan": Preview);

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    let bundle = args.open(host)?;
    let job = Job::new(host, &bundle, &args.options)?;
    if args.own_findings {
        return output.print(&OwnFindings(preflight::of_node(&job)?));
    }
    bundle.manifest().target().inspect(|target| kubespray::remind(host, *target));
    if !args.reach.cluster {
        return Preview::new(&Upgrade::new(&job), observe(&job)?)?.print(output);
    }
    let (preview, untrusted) = plan::preview(&job, args)?;
    let kind = |error: &Error| if untrusted { ErrorKind::Untrusted } else { error.kind };
    preview.print(output).map_err(|error| Error { kind: kind(&error), ..error })
}

/// An error names its likely cause on this node.
pub fn observe(job: &Job) -> Result<ObservedPlan> {
    observed::cluster(job).map_err(|error| preflight::explain(job, error))
}

#[derive(Serialize)]
struct OwnFindings(Vec<Finding>);

impl fmt::Display for OwnFindings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|finding| write!(f, "{finding}"))
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.plan)?;
        self.impact.iter().try_for_each(|impact| write!(f, "{impact}"))?;
        self.addons.iter().try_for_each(|diff| write!(f, "{diff}"))?;
        self.kubeadm_addons.iter().try_for_each(|addon| write!(f, "{addon}"))?;
        if let Some(diff) = &self.configuration {
            writeln!(f, "Configuration:")?;
            diff.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        if !self.plan.is_empty() {
            writeln!(f, "Preflight has {}.", text::count(self.findings.len(), "finding"))?;
        }
        self.findings.iter().try_for_each(|finding| write!(f, "{finding}"))?;
        for finding in &self.accepted {
            writeln!(f, "Accepted with --skip-check: {}", finding.for_the_record())?;
        }
        if !self.unchecked_nodes.is_empty() {
            writeln!(
                f,
                "Not checked from here: {}. `upgrade` checks them before it changes anything, and `plan --cluster` does now.",
                text::list(&self.unchecked_nodes)
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    #[test]
    fn an_unknown_check_cannot_be_skipped() {
        let command = || Args::augment_args(clap::Command::new("plan"));
        let parse = |list| command().try_get_matches_from(["", "FILE", "--skip-check", list]);
        let args = Args::from_arg_matches(&parse("etcd-version,nodes-ready").unwrap()).unwrap();
        assert!(args.options.skipped.leaves_unready_workers());
        let error = parse("etcd").unwrap_err().to_string();
        assert!(preflight::names().iter().all(|name| error.contains(name)), "{error}");
    }
}

//! `sealift-node config apply`.

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_engine::confirm::confirm;
use sealift_engine::finding::NODES_READY;
use sealift_engine::max_unavailable::MaxUnavailable;
use sealift_engine::operation::Operation;
use sealift_engine::options::{RunOptions, Skipped};
use sealift_engine::remote::NodeOutcome;
use sealift_engine::{finding, run};
use sealift_host::{Host, flags};
use sealift_manifests::cluster_config::ClusterConfig;
use sealift_manifests::{Error, Result};
use sealift_operations::config::operation::Apply;
use sealift_operations::config::plan::Step;
use sealift_operations::config::{HAND_EDITS, state};
use sealift_operations::over_ssh::Invocation;
use sealift_operations::upgrade::preflight;
use sealift_operations::{config, over_ssh, recovery};
use sealift_this_node::ThisNode;
use serde::Serialize;

use super::diff::Reports;
use super::reach::{FILE, Reach, as_file, ask_others};
use super::read;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The configuration
    file: PathBuf,
    /// Do not ask before starting
    #[arg(long, short)]
    yes: bool,
    /// Show the plan, the changes and what stands in their way; changes nothing
    #[arg(long)]
    dry_run: bool,
    /// Bring only this node in line with the configuration that the cluster stores already
    #[arg(long, conflicts_with = "cluster")]
    this_node: bool,
    /// How many workers restart their kubelets at once: a number, or a share such as 10%
    #[arg(long, value_name = "N", default_value = "1")]
    max_unavailable: MaxUnavailable,
    /// Go on despite the finding with this ID, or all findings of configuration, hand-edits or
    /// nodes-ready; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = skippable)]
    skip_check: Vec<String>,
    /// The longest wait for a node to join, for one step, or for the API server
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = flags::duration)]
    timeout: Duration,
    /// How long a component may take to become healthy before its change is undone
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = flags::duration)]
    health_timeout: Duration,
    #[command(flatten)]
    reach: Reach,
}

fn skippable(text: &str) -> Result<String, String> {
    let checks = [config::CHECK, HAND_EDITS, NODES_READY];
    match checks.contains(&text.split('/').next().unwrap_or_default()) {
        true => preflight::skippable(text),
        false => Err(format!("the checks are {}", checks.join(", "))),
    }
}

/// The nodes whose installers were seen to their end. Alone, it has the fields of a [`NodeOutcome`].
#[derive(Serialize, JsonSchema)]
pub(crate) struct Outcome {
    #[serde(flatten)]
    here: NodeOutcome,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<NodeOutcome>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = if self.nodes.is_empty() { self.here.node.as_str() } else { "the cluster" };
        match self.here.changed {
            true => writeln!(f, "Done: {who} has the configuration."),
            false => writeln!(f, "Nothing to do: {who} has the configuration already."),
        }
    }
}

impl Args {
    fn flags(&self) -> Vec<String> {
        let mut flags = vec![
            format!("--max-unavailable={}", self.max_unavailable),
            format!("--timeout={}s", self.timeout.as_secs()),
            format!("--health-timeout={}s", self.health_timeout.as_secs()),
        ];
        flags.extend(self.skip_check.iter().map(|name| format!("--skip-check={name}")));
        flags
    }

    fn preview(&self, operation: &Apply) -> Result<Reports> {
        let (node, options) = (&operation.node, operation.options);
        let command = [vec!["apply".into(), "--dry-run".into()], self.flags()].concat();
        let config = Some(operation.config);
        let only_ready = options.skipped.leaves_unready_workers();
        let others = ask_others(node, &self.reach, &command, config, only_ready)?;
        let mut reports = Reports::new(operation.preview()?, others);
        if node.is_control_plane && !self.this_node {
            reports.plan = Some(operation.plan()?);
            reports.findings.extend(operation.cluster_findings());
        }
        let (accepted, others) = options.skipped.split(reports.findings);
        accepted.iter().for_each(|finding| finding.record_as_accepted(&node.host));
        reports.findings = others;
        Ok(reports)
    }
}

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    let config = read(&args.file)?;
    let options = RunOptions {
        skipped: Skipped { skip_check: args.skip_check.clone() },
        ..RunOptions::new(args.timeout, args.health_timeout)
    };
    if !args.dry_run && !args.reach.cluster {
        recovery::run(host, options.health_timeout)?;
    }
    let operation = Apply::new(ThisNode::observe(host)?, &config, &options, args.max_unavailable);
    let node = &operation.node;
    if args.reach.own_part {
        return output.print(&operation.preview()?);
    }
    if args.this_node {
        run::patiently(&operation, || is_stored(node, &config))?;
    }
    if args.dry_run {
        let reports = args.preview(&operation)?;
        output.print(&reports)?;
        return finding::refuse_if_any(&reports.findings);
    }
    let mut nodes = Vec::new();
    if args.reach.cluster {
        let (_scratch, source) = as_file(host, &config)?;
        let command = |paths: &[PathBuf]| {
            let start = ["config", "apply", &paths[0].to_string_lossy(), "--yes"].map(String::from);
            start.into_iter().chain(args.flags()).collect()
        };
        let invocation = Invocation { files: &[(FILE, source)], args: &command };
        nodes = over_ssh::run(&operation, &invocation, &args.reach.ssh, args.yes)?;
    } else {
        // With --yes, findings go to the leader instead, which reports all nodes' together.
        if args.this_node || !args.yes {
            let reports = run::patiently(&operation, || args.preview(&operation))?;
            if !reports.findings.is_empty() {
                return Err(finding::refusal(&reports.findings));
            }
            confirm(&reports.to_string(), args.yes)?;
        }
        host.system.take_over(host.root())?;
        if args.this_node { operation.run(Step::Configure) } else { run::take_part(&operation) }?;
    }
    let changed = operation.changed.load(Ordering::Relaxed) || nodes.iter().any(|it| it.changed);
    output.print(&Outcome {
        here: NodeOutcome { node: node.name.clone(), changed, kubelet: None },
        nodes,
    })
}

/// One node alone must not get what the next upgrade would take from it.
fn is_stored(node: &ThisNode, config: &ClusterConfig) -> Result<()> {
    let me = config::own_identity(node)?;
    match state::stored(node)?.map(|stored| stored.for_node(&me)) == Some(config.for_node(&me)) {
        true => Ok(()),
        false => Err(Error::refused("for this node, the file is not what the cluster stores")
            .hint("take it from `sealift-node config show`, or apply yours to the cluster, without --this-node")),
    }
}

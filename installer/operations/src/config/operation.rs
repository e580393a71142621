//! `config apply` as an operation: every node in turn, and only then the cluster's stored document.

use std::sync::atomic::{AtomicBool, Ordering};

use sealift_engine::cluster::observe::NodeState;
use sealift_engine::cluster::{health, observe};
use sealift_engine::finding::{Finding, NODES_READY};
use sealift_engine::max_unavailable::MaxUnavailable;
use sealift_engine::operation::Operation;
use sealift_engine::options::RunOptions;
use sealift_engine::plan::Plan;
use sealift_manifests::cluster_config::ClusterConfig;
use sealift_manifests::{Digest, Error, ErrorKind, Result, Version};
use sealift_this_node::journal::Journal;
use sealift_this_node::{ThisNode, journal};

use super::plan::Step;
use super::report::{NodeReport, change_to};
use super::{CHECK, HAND_EDITS, apply, findings, identities, plan, state};
use crate::certs::rotation;

pub struct Apply<'a> {
    pub node: ThisNode,
    pub config: &'a ClusterConfig,
    pub options: &'a RunOptions,
    max_unavailable: MaxUnavailable,
    /// Whether this node's files, or the stored document, have been changed from here.
    pub changed: AtomicBool,
}

/// Does one of the configuration's steps. Returns whether it changed anything.
pub fn step(
    node: &ThisNode,
    config: &ClusterConfig,
    options: &RunOptions,
    step: Step,
) -> Result<bool> {
    let (host, patience) = (&node.host, options.health_timeout);
    host.wait_until("the API server", patience, || Ok(node.kubelet_api().get_text("/readyz")?))?;
    match step {
        Step::Configure => apply::run(node, &change_to(node, Some(config))?, patience),
        Step::StoreConfiguration => host.wait_until("the API server", patience, || {
            let bound = config.bound_to(&identities(node, &node.admin_api()?.nodes()?)?).to_yaml();
            let before = state::stored_text(node)?;
            state::store(node, Some(&bound)).map(|()| before != Some(bound))
        }),
    }
}

/// What applying `config` would change here, and what stands in its way, accepted or not.
pub fn preview(
    node: &ThisNode,
    config: &ClusterConfig,
    options: &RunOptions,
    arriving: &[&str],
) -> Result<NodeReport> {
    let change = match change_to(node, Some(config)) {
        Err(error) if error.kind == ErrorKind::Refused => {
            return Ok(NodeReport::with_only(&node.name, Finding::of(error).named(CHECK)));
        }
        other => other?,
    };
    let found = findings::of(node, &change, arriving)?.into_iter().map(|it| it.on(&node.name));
    let found = found.map(|it| if it.check == HAND_EDITS { it.identified() } else { it });
    let findings = found.map(|it| options.skipped.mark(it)).collect();
    Ok(NodeReport { findings, ..NodeReport::of(node, &change)? })
}

impl<'a> Apply<'a> {
    pub fn new(
        node: ThisNode,
        config: &'a ClusterConfig,
        options: &'a RunOptions,
        max_unavailable: MaxUnavailable,
    ) -> Self {
        Self { node, config, options, max_unavailable, changed: AtomicBool::new(false) }
    }

    pub fn preview(&self) -> Result<NodeReport> {
        if let Some(step) = Journal::load(&self.node.host)?.progress.unfinished {
            let finding = Finding::new(
                format!("an upgrade has not finished this step: {step}"),
                "run the same `sealift-node upgrade` again, or `sealift-node rollback`",
            );
            return Ok(NodeReport::with_only(&self.node.name, finding.named("node")));
        }
        if let Some(finding) = rotation::finding(&self.node.host)? {
            return Ok(NodeReport::with_only(&self.node.name, finding.named("node")));
        }
        preview(&self.node, self.config, self.options, &[])
    }

    fn of_cluster(&self) -> Result<Vec<Finding>> {
        let (nodes, mut findings) = (self.node.admin_api()?.nodes()?, Vec::new());
        for (node, identity) in nodes.iter().zip(identities(&self.node, &nodes)?) {
            let name = node.name()?;
            if !node.is_ready() {
                let remedy = "bring it back; or, for a worker, go on by --skip-check nodes-ready and apply again when it returns";
                let finding = Finding::new("the Node is not Ready", remedy).on(&name).transient();
                findings.push(finding.named(NODES_READY));
            }
            let uid = self.config.nodes.get(&identity.name).and_then(|own| own.uid.as_ref());
            if uid.is_some_and(|uid| *uid != identity.uid) {
                self.node.host.say(format!(
                    "{name} has another UID than in `nodes`, and does not get those settings"
                ));
            }
        }
        for (name, _) in self.config.nodes.iter().filter(|(_, own)| own.uid.is_none()) {
            if nodes.iter().all(|node| node.metadata.name != *name) {
                let message = format!("nodes.{name}: the cluster has no such Node");
                findings.push(Finding::new(message, "see `kubectl get nodes`").named(CHECK));
            }
        }
        Ok(findings)
    }
}

impl Operation for Apply<'_> {
    type Step = Step;

    fn node(&self) -> &ThisNode {
        &self.node
    }

    fn options(&self) -> &RunOptions {
        self.options
    }

    fn command(&self) -> &'static str {
        "config apply"
    }

    fn id(&self) -> Digest {
        self.config.digest()
    }

    /// Only a node knows whether its files have drifted, so each gets a turn.
    fn plan(&self) -> Result<Plan<Step>> {
        let api = self.node.admin_api()?;
        let version = api.cluster_configuration()?.version()?;
        let mut nodes = observe::node_states(&api.nodes()?, &api.control_plane_pods()?)?;
        let behind =
            nodes.iter().find(|it| it.control_plane.is_some_and(|own| own != (version, version)));
        if let Some(NodeState { name, .. }) = behind {
            return Err(Error::refused(format!(
                "the control-plane node {name} is not at {version}"
            ))
            .hint("finish the upgrade or roll it back, then run the same command again"));
        }
        let skips = self.options.skipped.leaves_unready_workers();
        let away = Vec::from_iter(nodes.extract_if(.., |it| skips && !it.ready && it.is_worker()));
        let batch = self.max_unavailable.of(nodes.iter().filter(|it| it.is_worker()).count());
        let (due, storer) = (Vec::from_iter(&nodes), Some(&self.node.name));
        let phases = plan::phases(&due, &Default::default(), batch, storer, version);
        let left_out = away.into_iter().map(|node| node.name).collect();
        Ok(Plan { left_out, ..Plan::of("Apply the configuration", version, phases) })
    }

    fn cluster_findings(&self) -> Vec<Finding> {
        self.of_cluster().unwrap_or_else(|error| vec![Finding::could_not_check("cluster", error)])
    }

    fn node_findings(&self) -> Result<Vec<Finding>> {
        self.preview().map(|report| report.findings)
    }

    fn run(&self, ordered: Step) -> Result<()> {
        journal::journalled(&self.node, ordered, || {
            let changed = step(&self.node, self.config, self.options, ordered)?;
            self.changed.fetch_or(changed, Ordering::Relaxed);
            Ok(())
        })
    }

    fn health(&self, plan: &Plan<Step>, version: Version) -> Result<()> {
        health::check(&self.node, self.options, plan, version)
    }
}

//! One phase of a rotation, as an operation.

use std::collections::BTreeSet;
use std::time::Duration;

use sealift_engine::finding::Finding;
use sealift_engine::operation::{self, Operation};
use sealift_engine::options::RunOptions;
use sealift_engine::plan::{self, Plan};
use sealift_engine::protocol::NodeView;
use sealift_manifests::{Digest, Error, ErrorKind, NodeName, Result, Version, text};
use sealift_this_node::journal::Journal;
use sealift_this_node::pki::x509::Certificate;
use sealift_this_node::{ThisNode, journal};
use serde_json::{Value, json};

use super::shared::Shared;
use super::{Mark, Phase, Progress, Record, Stage, bundle_at, checks, id, shared, stages};
use crate::certs::inventory::{Ca, Inventory};
use crate::certs::renewal::YEAR;
use crate::certs::{CertsStep, Step, publish, reload, renewal, turn};

pub struct Rotation<'a> {
    pub node: &'a ThisNode,
    pub options: &'a RunOptions,
    pub phase: Phase,
    /// None at all stands for those that can be rotated.
    pub cas: &'a [Ca],
    pub ignores_old_pods: bool,
}

/// The phases that bring every node to the end of `phase`. `here` does what is done once.
pub fn phases(
    phase: Phase,
    shared: Option<&Shared>,
    has_cluster_ca: bool,
    nodes: &[NodeView],
    here: &NodeName,
) -> Result<Vec<plan::Phase<Step>>> {
    let done = shared.and_then(|shared| shared.done);
    if done >= Some(phase) || shared.is_none() && phase != Phase::Trust {
        return Ok(Vec::new());
    }
    let next = match done {
        None => Phase::Trust,
        Some(Phase::Trust) => Phase::Reissue,
        Some(_) => Phase::Drop,
    };
    if next != phase {
        return Err(Error::refused(format!("the phase `{}` has not ended", next.name()))
            .hint(format!("run `sealift-node certs rotate-ca {}` first", next.name())));
    }
    let stage_of = |node: &NodeView| {
        let mark = Mark::of(node)?;
        (mark.id == id(&shared?.cas)).then_some(mark.stage)
    };
    let once = |title, step| turn::phase(title, step, 1, [here]);
    let mut phases =
        Vec::from_iter(once("New CAs", CertsStep::CreateCas).filter(|_| shared.is_none()));
    for stage in [Stage::Received, Stage::Trusting, Stage::Reissued, Stage::Dropped] {
        // Workers know only the cluster CA.
        let is_behind = |node: &&NodeView| {
            stage <= phase.stage()
                && stage_of(node) < Some(stage)
                && (has_cluster_ca || node.is_control_plane)
        };
        let (step, behind) =
            (CertsStep::Reach(stage), Vec::from_iter(nodes.iter().filter(is_behind)));
        match stage {
            Stage::Received => {
                phases.extend(turn::phase("All nodes", step, 20, behind.iter().map(|it| &it.name)))
            }
            _ => phases.extend(turn::rolling(step, &behind)),
        }
    }
    phases.extend(once("The cluster's objects", CertsStep::Publish(phase)));
    Ok(phases)
}

impl Rotation<'_> {
    /// The CAs of the rotation that is under way, or of the one that would begin.
    pub fn chosen(&self, shared: Option<&Shared>) -> Result<Vec<Ca>> {
        let Some(shared) = shared else {
            let has_begun = super::finding(&self.node.host)?.is_some();
            return match (self.phase, Record::under_way(&self.node.host)?) {
                (Phase::Trust, Some(record)) if has_begun || self.cas.is_empty() => {
                    Ok(record.cas.into_keys().collect())
                }
                (Phase::Trust, _) => checks::chosen(&Inventory::of(&self.node.host), self.cas),
                _ if has_begun => Err(Error::refused(
                    "this node is in the middle of a rotation that the cluster has forgotten",
                )
                .hint("run `sealift-node certs rotate-ca trust` here to take it up again")),
                _ => Ok(Vec::new()),
            };
        };
        match self.cas.iter().find(|ca| !shared.cas.contains_key(ca)) {
            Some(ca) => Err(Error::refused(format!("a rotation without the {ca} CA is under way"))
                .hint("finish it first, with no --ca")),
            None => Ok(shared.cas.keys().copied().collect()),
        }
    }

    fn create(&self) -> Result<()> {
        let (host, api) = (&self.node.host, self.node.admin_api()?);
        if Shared::get(&api)?.is_some() {
            return Ok(());
        }
        // The record comes first, so the CAs that any node learns of are never lost.
        let chosen = self.chosen(None)?;
        let is_chosen = |it: &Record| it.cas.keys().eq(BTreeSet::from_iter(&chosen));
        let record = match Record::under_way(host)?.filter(is_chosen) {
            Some(record) => record,
            None => {
                let validity = renewal::configured(self.node, "caCertificateValidityPeriod");
                stages::create(host, &chosen, validity.unwrap_or(YEAR * 10))?
            }
        };
        record.save(host)?;
        let inventory = Inventory::of(host);
        let seal = |(ca, pem): (&Ca, &String)| {
            Ok((*ca, shared::seal(&stages::signer(&inventory, *ca)?.key, pem)?))
        };
        shared::offer_keys(&api, &record.keys.iter().map(seal).collect::<Result<_>>()?)?;
        Shared { cas: record.cas, done: None, published: None }.put(&api)
    }

    fn publish(&self) -> Result<()> {
        let (node, api, patience) =
            (self.node, self.node.admin_api()?, self.options.health_timeout);
        let persist =
            |work: &dyn Fn() -> Result<()>| node.host.wait_until("the API server", patience, work);
        let shared = node.host.wait_until("the API server", patience, || Shared::get(&api))?;
        let Some(mut shared) = shared else { return Ok(()) };
        let cas = shared.cas.clone();
        let wanted = |held: &[Certificate]| bundle_at(self.phase.stage(), &cas, held);
        persist(&|| shared::withdraw_keys(&api))?;
        persist(&|| publish::cluster_info(&api, &wanted))?;
        if self.phase == Phase::Drop {
            persist(&|| publish::authentication(&api, &wanted))?;
        }
        if self.phase != Phase::Reissue && cas.contains_key(&Ca::Cluster) {
            publish::await_root_ca(node, &wanted, patience)?;
            // Pods carry whole seconds, by the API server's clock.
            shared.published = Some(node.host.system.now());
            node.host.system.sleep(Duration::from_secs(3));
            publish::await_rollouts(node, &publish::restart_addons(node)?, patience)?;
        }
        shared.done = Some(self.phase);
        persist(&|| if self.phase == Phase::Drop { Shared::remove(&api) } else { shared.put(&api) })
    }
}

impl Operation for Rotation<'_> {
    type Step = Step;

    fn node(&self) -> &ThisNode {
        self.node
    }

    fn options(&self) -> &RunOptions {
        self.options
    }

    fn command(&self) -> &'static str {
        match self.phase {
            Phase::Trust => "certs rotate-ca trust",
            Phase::Reissue => "certs rotate-ca reissue",
            Phase::Drop => "certs rotate-ca drop",
        }
    }

    fn id(&self) -> Digest {
        Digest::of(self.command())
    }

    fn plan(&self) -> Result<Plan<Step>> {
        let api = self.node.admin_api()?;
        let (shared, nodes) = (Shared::get(&api)?, api.nodes()?);
        let (nodes, cas) = (NodeView::all(&nodes)?, self.chosen(shared.as_ref())?);
        let (phase, here) = (self.phase, &self.node.name);
        let phases = phases(phase, shared.as_ref(), cas.contains(&Ca::Cluster), &nodes, here)?;
        let title = format!("Rotate these CAs: {}; phase `{}`", text::list(cas), phase.name());
        Ok(Plan::of(&title, api.cluster_configuration()?.version()?, phases))
    }

    fn cluster_findings(&self) -> Vec<Finding> {
        let old_pods = || {
            let api = self.node.admin_api()?;
            let published = Shared::get(&api)?.and_then(|shared| shared.published);
            published.map_or(Ok(()), |published| checks::no_old_pods(&api, published))
        };
        let is_asked = self.phase == Phase::Reissue;
        let found = is_asked.then(old_pods).and_then(Result::err).map(|error| match error.kind {
            ErrorKind::Failed => Finding::could_not_check("old-pods", error),
            _ => Finding::of(error).named("old-pods"),
        });
        Vec::from_iter(found.map(|it| Finding { accepted: self.ignores_old_pods, ..it }))
    }

    fn node_findings(&self) -> Result<Vec<Finding>> {
        let (node, inventory) = (self.node, Inventory::of(&self.node.host));
        let mut faults = checks::of_node(node, &inventory)?;
        if self.phase == Phase::Trust && node.is_control_plane {
            let keyless = self.cas.iter().filter_map(|ca| stages::signer(&inventory, *ca).err());
            faults.extend(keyless.map(|error| ("ca-keys", error)));
        }
        if self.phase == Phase::Drop {
            let needed = checks::nothing_needs_the_old(&inventory).err();
            faults.extend(needed.map(|error| ("old-certificates", error)));
        }
        let findings =
            faults.into_iter().map(|(check, error)| Finding::of(error).named(check).on(&node.name));
        Ok(findings.chain(turn::unfit_to_restart(node, true)).collect())
    }

    fn progress(&self) -> Result<Value> {
        let ca_rotation = Record::load(&self.node.host)?.map(|record| record.mark());
        Ok(json!(Progress { ca_rotation, journal: Journal::load(&self.node.host)?.progress }))
    }

    fn run(&self, step: Step) -> Result<()> {
        let (node, patience) = (self.node, self.options.health_timeout);
        journal::journalled(node, step, || match step {
            Step::Certs(CertsStep::CreateCas) if self.phase == Phase::Trust => self.create(),
            Step::Certs(CertsStep::Reach(Stage::Received)) => stages::receive(node, patience),
            Step::Certs(CertsStep::Reach(stage)) if stage <= self.phase.stage() => {
                stages::reach(node, stage, patience)
            }
            Step::Certs(CertsStep::Publish(phase)) if phase == self.phase => self.publish(),
            _ => Err(operation::wrong_command(step)),
        })
    }

    /// Each step has seen its own node serve, and the last has seen the addons roll.
    fn health(&self, _: &Plan<Step>, _: Version) -> Result<()> {
        reload::can_be_spared(self.node, true)
    }
}

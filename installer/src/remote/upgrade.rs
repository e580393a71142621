//! `upgrade --cluster`: starts an installer on every node that needs one and lacks it, and watches.
//! A first run, reattaching and the rerun after a power cut are all this one path.

use std::{fmt, time::Duration};

use sealift_bundle::Bundle;
use sealift_manifests::{Error, NodeName, Result, Version, text};
use serde::Serialize;

use super::{
    Peer, Ssh, all_or_report,
    attach::{self, NodeOutcome, Watched},
    kit::{Delivered, Kit},
    unit::{self, State},
};
use crate::{
    addons::{self, Diff},
    cluster::lease,
    commands::{
        confirm,
        upgrade::{Args, is_over, patient_outlook, settle, shown},
    },
    host::Host,
    job::{Job, Outlook},
    protocol::{NodeView, Request},
    steps,
};

/// How long the other control planes are held back, so that this one conducts.
const HEAD_START: Duration = Duration::from_secs(30);

/// How an upgrade that succeeded has left the cluster.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterOutcome {
    pub changed: bool,
    pub target: Version,
    /// Each node whose installer was seen to its end.
    pub nodes: Vec<NodeOutcome>,
    /// Workers whose kubelets stay behind until a later run.
    pub left_out: Vec<NodeName>,
    /// What each addon that was owed has changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addons: Vec<Diff>,
}

pub fn run(host: &Host, bundle: &Bundle, args: &Args) -> Result<ClusterOutcome> {
    let (options, cluster) = (&args.plan.options, &args.plan.cluster);
    let job = Job::new(host, bundle, options)?;
    job.node.admin_api()?;
    let ssh = Ssh::new(host, &job.node.name, &cluster.ssh);
    let reattaching = runs_already(&ssh, &ssh.this_peer(), bundle)?;
    if !reattaching {
        // Planning needs the API server, which a cut step here may be keeping down.
        steps::recover::run(host, options.health_timeout)?;
        host.system.hand_back();
    }
    let outlook = patient_outlook(&job)?;
    let only_staging = !reattaching && is_over(&job, &outlook);
    let addons = if reattaching { Vec::new() } else { addons::diffs(&job, &outlook.plan) };
    let outcome = |nodes: Vec<NodeOutcome>| ClusterOutcome {
        changed: nodes.iter().any(|node| node.changed),
        target: job.target(),
        nodes,
        left_out: outlook.plan.left_out.clone(),
        addons: addons.clone(),
    };
    if only_staging && bundle.manifest().extra_images.is_empty() {
        let changed = settle(&job, &outlook)?;
        steps::finish::run(&job)?;
        let (node, kubelet) = (job.node.name.clone(), Some(job.node.installed_kubelet()?));
        return Ok(outcome(vec![NodeOutcome { node, changed, kubelet }]));
    }
    if reattaching {
        host.say("reattaching; the installers that still run keep the flags that they began with");
    } else if only_staging {
        host.say("there is nothing to upgrade; seeing to it that every node has the extra images");
    } else {
        confirm(&shown(&outlook.plan, &addons), args.yes)?;
    }

    let mut nodes = needed(&ssh, &job, &outlook, only_staging)?;
    let kit = Kit::new(&ssh, "upgrade", bundle, &args.plan.bundle)?;
    let start = |peer: &Peer, delivered: &Delivered| {
        let installer = match only_staging && !ssh.is_this_node(peer) {
            true => delivered.command("stage"),
            false => delivered.command("upgrade").arg("--yes").args(&cluster.forwarded.0),
        };
        unit::start(&ssh, peer, bundle.digest(), &installer, &kit.workspace.removal(peer))
    };

    host.say(format!("preparing {}", text::count(nodes.len(), "node")));
    let prepared = ssh.each(&nodes, |node| prepare(&kit, &node.peer, reattaching));
    let names = nodes.iter().map(|node| node.peer.name.clone());
    let prepared = all_or_report(names.zip(prepared), "so no installer was started")?;

    let pending: Vec<_> = nodes.iter().zip(&prepared).collect();
    let launch = |(node, prepared): &(&Watched, &Prepared)| match prepared {
        Prepared::Running => Ok(true),
        Prepared::Away => Ok(false),
        Prepared::Ready(delivered) => start(&node.peer, delivered).map(|()| true),
    };
    let mut started = vec![launch(&pending[0])?];
    if !only_staging && !reattaching && nodes[1..].iter().any(|node| node.is_control_plane) {
        await_conducting(&ssh, &job)?;
    }
    // One that did not start is tried again, and reported, by the watch.
    started.extend(ssh.each(&pending[1..], |pending| launch(pending).unwrap_or(false)));
    nodes.iter_mut().zip(started).for_each(|(node, started)| node.started = started);
    host.say(format!(
        "the installers run in {}: Ctrl-C stops nothing, and the same command reattaches",
        unit::NAME
    ));

    let restart = |peer: &Peer| start(peer, &kit.deliver_verified(peer)?);
    attach::watch(&ssh, &mut nodes, options, &restart).map(outcome)
}

enum Prepared {
    Running,
    Ready(Delivered),
    /// It cannot be reached, in the middle of a run. It may be restarting.
    Away,
}

fn prepare(kit: &Kit, peer: &Peer, reattaching: bool) -> Result<Prepared> {
    let ssh = kit.workspace.ssh;
    if reattaching && ssh.reach(peer).is_err() {
        return Ok(Prepared::Away);
    }
    if runs_already(ssh, peer, kit.bundle)? {
        return Ok(Prepared::Running);
    }
    let delivered = kit.deliver_verified(peer)?;
    ssh.host.say(format!("{}: has the bundle, and trusts it", peer.name));
    Ok(Prepared::Ready(delivered))
}

fn runs_already(ssh: &Ssh, peer: &Peer, bundle: &Bundle) -> Result<bool> {
    let seen = unit::look(ssh, peer, None)?;
    if seen.state == State::Running && seen.bundle != Some(bundle.digest()) {
        return Err(Error::refused(format!("{} is at work with another bundle", unit::NAME)).hint(
            format!("reattach with that bundle, or end it with `systemctl stop {}`", unit::NAME),
        ));
    }
    Ok(seen.state == State::Running)
}

/// The nodes that need an installer. This one comes first, and is needed to conduct.
fn needed(ssh: &Ssh, job: &Job, outlook: &Outlook, everywhere: bool) -> Result<Vec<Watched>> {
    let (participants, bundle) = (outlook.plan.participants(), job.bundle.digest());
    let mut nodes = vec![Watched::new(ssh.this_peer(), true)];
    for node in &outlook.nodes {
        let view = NodeView::of(node)?;
        let away = job.options.skips_unready_workers() && !view.ready && !view.is_control_plane;
        // Its steps were done in a run that then failed, so it has yet to tidy up.
        let untidy = view.report.as_ref().is_some_and(|report| report.bundle == bundle)
            && view.order.as_ref().is_some_and(|o| o.request != Request::End { error: None })
            && !outlook.plan.left_out.contains(&view.name);
        let wanted =
            everywhere || participants.contains(&view.name) || view.has_joined(bundle) || untidy;
        if wanted && !away && view.name != job.node.name {
            nodes.push(Watched::new(ssh.peer(node)?, view.is_control_plane));
        }
    }
    Ok(nodes)
}

/// Waits a little for the Lease to be held. If this node's installer fails at once, so does this.
fn await_conducting(ssh: &Ssh, job: &Job) -> Result<()> {
    let (system, api, here) = (&ssh.host.system, job.node.admin_api()?, ssh.this_peer());
    let deadline = system.elapsed() + HEAD_START;
    while system.elapsed() < deadline {
        match unit::look(ssh, &here, None)?.state {
            State::Ended(code) => return unit::result::<NodeOutcome>(ssh, &here, code)?.map(drop),
            State::Gone => break,
            State::Running => {}
        }
        if lease::get(&api).ok().flatten().is_some_and(|lease| lease.holder.is_some()) {
            break;
        }
        system.sleep(Duration::from_millis(500));
    }
    Ok(())
}

impl fmt::Display for ClusterOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = self.target;
        match self.changed {
            true => writeln!(f, "Done: the cluster is at {target}.")?,
            false => writeln!(f, "Nothing to do: the cluster is at {target} already.")?,
        }
        if !self.left_out.is_empty() {
            writeln!(f, "Left for a later run: {}", text::list(&self.left_out))?;
        }
        Ok(())
    }
}

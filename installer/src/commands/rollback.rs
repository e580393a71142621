//! `sealift-node rollback`.

use std::path::PathBuf;
use std::time::Duration;

use sealift_bundle::cli::Output;
use sealift_engine::confirm::confirm;
use sealift_engine::remote::SshOptions;
use sealift_engine::run;
use sealift_host::Host;
use sealift_host::flags::{absolute, duration};
use sealift_host::history::Fact;
use sealift_manifests::component::Component;
use sealift_manifests::{Error, NodeName, Result, Version, prints};
use sealift_operations::rollback::losses::Losses;
use sealift_operations::rollback::over_ssh::OverSsh;
use sealift_operations::rollback::phase::Undo;
use sealift_operations::rollback::scope::Wish;
use sealift_operations::rollback::undone::Undone;
use sealift_operations::rollback::way_back::WayBack;
use sealift_operations::rollback::{self, Phase, scope};
use sealift_operations::upgrade::history;
use sealift_this_node::backup::Backup;
use sealift_this_node::etcd::Etcd;
use sealift_this_node::etcd::snapshot::Snapshot;
use sealift_this_node::journal::{Journal, Scope};
use sealift_this_node::{ThisNode, backup, static_pods, versions};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Do not ask before starting
    #[arg(long, short)]
    yes: bool,
    /// Show what would be undone and lost; change nothing
    #[arg(long)]
    dry_run: bool,
    /// Roll back every node, over ssh; run it on the control-plane node that has the etcd snapshot
    #[arg(long)]
    cluster: bool,
    /// With --cluster: go on without this node; may be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',', requires = "cluster")]
    skip_node: Vec<NodeName>,
    /// Undo this hop and all after it, instead of only the one that was last tried; `status` lists them
    #[arg(long, value_name = "VERSION", conflicts_with = "snapshot")]
    hop: Option<Version>,
    /// On a control-plane node, put back only the kubelet
    #[arg(long, conflicts_with_all = ["cluster", "etcd_restored", "snapshot"])]
    kubelet_only: bool,
    /// A copy of the backup directory of the control-plane node that has the etcd snapshot
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    snapshot: Option<PathBuf>,
    /// etcd has been restored by other means, as external etcd must be: put back only the files
    #[arg(long, conflicts_with = "snapshot")]
    etcd_restored: bool,
    /// How long the old version may take to become healthy
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    health_timeout: Duration,
    #[command(flatten)]
    ssh: SshOptions,
}

/// One phase on this node, as `rollback --cluster` on another orders it.
#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct PhaseArgs {
    pub phase: Phase,
    hop: Version,
    scope: Scope,
    #[arg(value_parser = duration)]
    patience: Duration,
}

prints!("rollback": Undone);

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    output.print(&undo(host, args)?)
}

pub fn undo(host: &Host, args: &Args) -> Result<Undone> {
    let (node, journal) = (ThisNode::observe(host)?, Journal::load(host)?);
    let ways = WayBack::all(host)?;
    let Some((undo, last)) = what_to_undo(&node, args, &journal, &ways)? else {
        return Ok(Undone { further_back: ways, ..Undone::nothing(node.name) });
    };
    let version = last.as_ref().map(Backup::version);
    let further_back = ways.iter().filter(|way| Some(way.version) < version).copied().collect();
    let snapshot = Snapshot::load(host, &undo.snapshot)?;
    let restored = journal.rollback.is_some_and(|begun| begun.restored);
    let over_ssh = (args.cluster && !(restored && snapshot.is_none()))
        .then(|| OverSsh::new(&node, &undo, snapshot.as_ref(), &args.skip_node, &args.ssh))
        .transpose()?;

    let mut undone = Undone {
        hop: Some(undo.hop),
        later_hops: ways.iter().map(|way| way.before_hop).filter(|hop| *hop > undo.hop).collect(),
        further_back,
        scope: Some(undo.scope),
        kubelet: last.as_ref().map(|backup| backup.kubelet),
        control_plane: last
            .as_ref()
            .and_then(|backup| backup.control_plane)
            .filter(|_| undo.scope != Scope::Kubelet),
        other_nodes: over_ssh.iter().flat_map(OverSsh::names).collect(),
        has_addons: journal.progress.addon_images.is_some(),
        ..Undone::nothing(node.name.clone())
    };
    if let Some(snapshot) = snapshot.filter(|_| undo.scope == Scope::Etcd) {
        if snapshot.members.len() > 1 && !args.cluster && args.snapshot.is_none() {
            return Err(Error::refused(format!(
                "etcd has {} members, and one that is restored alone has no quorum",
                snapshot.members.len()
            ))
            .hint(format!(
                "add --cluster; or give --snapshot {} on every control-plane node",
                undo.snapshot.display()
            )));
        }
        let losses = || {
            Ok::<_, Error>(Losses::between(
                &Snapshot::revisions(host, &undo.snapshot)?,
                &Etcd::of(&node)?.revisions()?,
            ))
        };
        undone.snapshot_taken = Some(snapshot.taken);
        undone.losses = losses()
            .inspect_err(|error| {
                host.say(format!("cannot list the changes since the snapshot: {error}"))
            })
            .ok();
    }
    let mut skew_is_checked = false;
    if !restored {
        rollback::phase::check(&node, &undo)?;
        skew_is_checked = rollback::skew::check(&node, &undone)?;
    }
    if !args.dry_run {
        confirm(&undone.to_string(), args.yes)?;
        host.system.record(Fact::Plan(undone.to_string()));
        let outcome = versions::around(&node, || rollback::run(&node, &undo, over_ssh.as_ref()));
        run::tell_effects(&node);
        outcome?;
        undone.changed = true;
        if !skew_is_checked {
            rollback::skew::check_afterwards(&node, &undone)?;
        }
    }
    Ok(undone)
}

pub fn run_phase(host: &Host, args: &PhaseArgs, output: Output) -> Result<()> {
    let undo = Undo {
        hop: args.hop,
        scope: args.scope,
        snapshot: backup::directory(args.hop),
        patience: args.patience,
    };
    let node = ThisNode::observe(host)?;
    if args.phase == Phase::Prepare {
        versions::record(&node, Fact::Before);
    }
    rollback::phase::run(&node, &undo, args.phase)?;
    if args.phase == Phase::Finish {
        versions::record(&node, Fact::After);
    }
    output.print(&node.name)
}

/// By default only the hop that was last tried: an older backup may be months old, and a command
/// that is repeated must not go back one hop more.
fn what_to_undo(
    node: &ThisNode,
    args: &Args,
    journal: &Journal,
    ways: &[WayBack],
) -> Result<Option<(Undo, Option<Backup>)>> {
    let host = &node.host;
    let of_snapshot = |directory: &PathBuf| {
        Snapshot::load(host, directory)?.map(|snapshot| snapshot.hop).ok_or_else(|| {
            Error::usage(format!("{} holds no etcd snapshot", directory.display()))
                .hint(format!("copy the etcd.* files of {}/VERSION", backup::DIRECTORY))
        })
    };
    let named = args.snapshot.as_ref().map(of_snapshot).transpose()?.or(args.hop);
    let begun = journal.rollback.map(|begun| begun.hop);
    if let Some((begun, named)) = begun.zip(named).filter(|(begun, named)| begun != named) {
        return Err(Error::refused(format!(
            "the rollback from {begun} has not ended on this node"
        ))
        .hint(format!("finish it with --hop {begun} first, then undo {named}")));
    }
    let newest = ways.last().map(|way| way.before_hop);
    let last_tried =
        history::last_hop(journal).map(|hop| newest.map_or(hop, |newest| newest.max(hop)));
    let Some(hop) = begun.or(named).or(last_tried) else { return Ok(None) };
    let backup = Backup::load(host, hop)?;
    let etcd = static_pods::read(host, Component::Etcd).ok().flatten().and_then(|pod| pod.image());
    let whole = match (&backup, journal.rollback) {
        _ if args.snapshot.is_some() => Scope::Etcd,
        (Some(backup), _) => scope::of(backup, newest.unwrap_or(hop), etcd.as_ref()),
        (None, Some(begun)) => begun.scope,
        (None, None) if named.is_some() => {
            return rollback::phase::check_is_before(node, hop).map(|()| None);
        }
        (None, None) => return Ok(None),
    };
    let wish = match (args.kubelet_only, args.etcd_restored) {
        (true, _) => Wish::KubeletOnly,
        (_, true) => Wish::EtcdRestored,
        _ => Wish::WholeHop,
    };
    let scope = match journal.rollback {
        Some(begun) if begun.restored => begun.scope,
        begun => scope::choose(whole, begun.map(|begun| begun.scope), wish),
    };
    let snapshot = args.snapshot.clone().unwrap_or_else(|| backup::directory(hop));
    Ok(Some((Undo { hop, scope, snapshot, patience: args.health_timeout }, backup)))
}

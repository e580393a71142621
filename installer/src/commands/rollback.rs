//! `sealift-node rollback`.

use std::{fmt, path::PathBuf, time::Duration};

use jiff::Timestamp;
use sealift_bundle::cli::Output;
use sealift_manifests::{Error, ErrorKind, NodeName, Result, Version, manifest::Component, text};
use serde::Serialize;

use super::confirm;
use crate::{
    backup::{self, Backup},
    host::Host,
    journal::Journal,
    kube::objects::Node,
    node::{ThisNode, etcd::Etcd, static_pods},
    options::{absolute, duration},
    remote::SshOptions,
    rollback::{
        self, Alone, Phase, Scope,
        losses::Losses,
        over_ssh::OverSsh,
        phase::Undo,
        scope::{self, Wish},
    },
    steps::snapshot::Snapshot,
};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Do not ask before starting
    #[arg(long, short)]
    yes: bool,
    /// Show what would be undone and lost; change nothing
    #[arg(long)]
    dry_run: bool,
    /// Roll back every node, over ssh; run it on the control plane that has the etcd snapshot
    #[arg(long)]
    cluster: bool,
    /// With --cluster: go on without this node; may be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',', requires = "cluster")]
    skip_node: Vec<NodeName>,
    /// Undo this hop, which came before the one that was last tried
    #[arg(long, value_name = "VERSION", conflicts_with = "snapshot")]
    hop: Option<Version>,
    /// On a control plane, put back only the kubelet
    #[arg(long, conflicts_with_all = ["cluster", "etcd_restored", "snapshot"])]
    kubelet_only: bool,
    /// A copy of the backup folder of the control plane that has the etcd snapshot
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
    phase: Phase,
    hop: Version,
    scope: Scope,
    #[arg(value_parser = duration)]
    patience: Duration,
}

/// What a rollback undoes, or has undone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Undone {
    node: NodeName,
    pub changed: bool,
    /// The hop. `None` if there is nothing to undo.
    hop: Option<Version>,
    scope: Option<Scope>,
    kubelet: Option<Version>,
    control_plane: Option<Version>,
    other_nodes: Vec<NodeName>,
    snapshot_taken: Option<Timestamp>,
    /// `None` if no data is restored, or if the changes could not be listed.
    losses: Option<Losses>,
}

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    output.print(&undo(host, args)?)
}

pub fn undo(host: &Host, args: &Args) -> Result<Undone> {
    let (node, journal) = (ThisNode::observe(host)?, Journal::load(host)?);
    let Some((undo, last)) = what_to_undo(&node, args, &journal)? else {
        return Ok(Undone::nothing(node.name));
    };
    let snapshot = Snapshot::load(host, &undo.snapshot)?;
    let restored = journal.rollback.is_some_and(|begun| begun.restored);
    let over_ssh = (args.cluster && !(restored && snapshot.is_none()))
        .then(|| OverSsh::new(&node, &undo, snapshot.as_ref(), &args.skip_node, &args.ssh))
        .transpose()?;

    let mut undone = Undone {
        hop: Some(undo.hop),
        scope: Some(undo.scope),
        kubelet: last.as_ref().map(|backup| backup.kubelet),
        control_plane: last
            .as_ref()
            .and_then(|backup| backup.control_plane)
            .filter(|_| undo.scope != Scope::Kubelet),
        other_nodes: over_ssh.iter().flat_map(OverSsh::names).collect(),
        ..Undone::nothing(node.name.clone())
    };
    if let Some(snapshot) = snapshot.filter(|_| undo.scope == Scope::Etcd) {
        if snapshot.members.len() > 1 && !args.cluster && args.snapshot.is_none() {
            return Err(Error::refused(format!(
                "etcd has {} members, and one that is restored alone has no quorum",
                snapshot.members.len()
            ))
            .hint(format!(
                "add --cluster; or give --snapshot {} on every control plane",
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
    if !restored {
        rollback::phase::check(&node, &undo)?;
        check_skew(&node, &undone)?;
    }
    if !args.dry_run {
        confirm(&undone.to_string(), args.yes)?;
        match &over_ssh {
            Some(others) => rollback::run(&node, &undo, others)?,
            None => rollback::run(&node, &undo, &Alone)?,
        }
        undone.changed = true;
    }
    Ok(undone)
}

pub fn run_phase(host: &Host, args: &PhaseArgs, output: Output) -> Result<()> {
    let undo = Undo {
        hop: args.hop,
        scope: args.scope,
        snapshot: backup::folder(args.hop),
        patience: args.patience,
    };
    let node = ThisNode::observe(host)?;
    rollback::phase::run(&node, &undo, args.phase)?;
    output.print(&node.name)
}

/// By default only the hop that was last tried: an older backup may be months old, and a command
/// that is repeated must not go back one hop more.
fn what_to_undo(
    node: &ThisNode,
    args: &Args,
    journal: &Journal,
) -> Result<Option<(Undo, Option<Backup>)>> {
    let host = &node.host;
    let of_snapshot = |folder: &PathBuf| {
        Snapshot::load(host, folder)?.map(|snapshot| snapshot.hop).ok_or_else(|| {
            Error::usage(format!("{} holds no etcd snapshot", folder.display()))
                .hint(format!("copy the etcd.* files of {}/VERSION", backup::FOLDER))
        })
    };
    let named = args.snapshot.as_ref().map(of_snapshot).transpose()?.or(args.hop);
    let Some(hop) = journal.rollback.map(|begun| begun.hop).or(named).or(journal.last_hop()) else {
        return Ok(None);
    };
    let backup = Backup::load(host, hop)?;
    let etcd = static_pods::read(host, Component::Etcd).ok().flatten().and_then(|pod| pod.image());
    let whole = match (&backup, journal.rollback) {
        _ if args.snapshot.is_some() => Scope::Etcd,
        (Some(backup), _) => scope::of(backup, etcd.as_ref()),
        (None, Some(begun)) => begun.scope,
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
    let snapshot = args.snapshot.clone().unwrap_or_else(|| backup::folder(hop));
    Ok(Some((Undo { hop, scope, snapshot, patience: args.health_timeout }, backup)))
}

/// Refuses what would leave a kubelet newer than an API server, or too far behind one. With the
/// API server away, as is common when a rollback is wanted, the operator is told and decides.
fn check_skew(node: &ThisNode, undone: &Undone) -> Result<()> {
    let judge = || {
        let Some(server) = undone.control_plane else {
            let server = node.kubelet_api().server_version()?;
            return match undone.kubelet.filter(|kubelet| !kubelet.kubelet_fits(server)) {
                Some(kubelet) => Err(Error::refused(format!("a kubelet at {kubelet} cannot work with the API server at {server}"))
                    .hint("roll the control plane back together with it: `sealift-node rollback --cluster`")),
                None => Ok(()),
            };
        };
        let nodes: Vec<Node> = node.admin_api()?.list("/api/v1/nodes", &[])?.items;
        let stays = |other: &&Node| {
            other.name().is_ok_and(|name| name != node.name && !undone.other_nodes.contains(&name))
        };
        let newer = nodes.iter().filter(stays).filter(|other| {
            other.is_ready()
                && other.kubelet().is_some_and(|kubelet| kubelet.series() > server.series())
        });
        match newer.map(|other| &other.metadata.name).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref names => Err(Error::refused(format!("the kubelets on {} would be newer than the API server at {server}", text::list(names)))
                .hint("add --cluster, or first run `sealift-node rollback --kubelet-only` on each of them")),
        }
    };
    judge().or_else(|error| match error.kind {
        ErrorKind::Failed => {
            node.host.say(format!("version skew was not checked, so see to it that no kubelet stays newer than the API server: {error}"));
            Ok(())
        }
        _ => Err(error),
    })
}

impl Undone {
    fn nothing(node: NodeName) -> Self {
        Self {
            node,
            changed: false,
            hop: None,
            scope: None,
            kubelet: None,
            control_plane: None,
            other_nodes: Vec::new(),
            snapshot_taken: None,
            losses: None,
        }
    }
}

impl fmt::Display for Undone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = text::list([&self.node].into_iter().chain(&self.other_nodes));
        let Some(hop) = self.hop else {
            return writeln!(
                f,
                "Nothing to do: {nodes} is as it was before the hop that it last tried."
            );
        };
        if self.changed {
            return writeln!(f, "Done: {nodes} rolled back from {hop}.");
        }
        writeln!(f, "Undo the hop to {hop} on {nodes}:")?;
        if let Some(kubelet) = self.kubelet {
            writeln!(
                f,
                "- the kubelet goes back to {kubelet}, with its configuration; pods are not drained, and may restart"
            )?;
        }
        if let Some(version) = self.control_plane {
            writeln!(f, "- the static pods and kubeadm go back to {version}")?;
        }
        let Some(taken) = self.snapshot_taken else { return Ok(()) };
        writeln!(
            f,
            "- etcd is restored to {taken:.0}. EVERY CHANGE TO THE CLUSTER SINCE THEN IS LOST, and the API is away meanwhile"
        )?;
        match &self.losses {
            Some(losses) => {
                writeln!(f, "{losses}  (`rollback --dry-run --output json` names them all)")
            }
            None => Ok(()),
        }
    }
}

//! The other nodes of `rollback --cluster`: each runs this very installer, one phase at a time.

use clap::ValueEnum;
use sealift_bundle::parallel;
use sealift_engine::remote::{Peer, Source, Ssh, SshOptions, Workspace, all_or_report};
use sealift_manifests::{Error, ErrorKind, NodeName, Result};
use sealift_this_node::etcd::restore_tool;
use sealift_this_node::etcd::snapshot::{DATA, KnownNode, RECORD, Snapshot};
use sealift_this_node::journal::Scope;
use sealift_this_node::{ThisNode, backup};

use super::Phase;
use super::phase::{Undo, recorded};

pub struct OverSsh<'a> {
    ssh: Ssh,
    undo: &'a Undo,
    /// Each with whether it is a control-plane node.
    peers: Vec<(Peer, bool)>,
}

impl<'a> OverSsh<'a> {
    /// The nodes are those on record with the snapshot, so the API server need not answer.
    pub fn new(
        node: &ThisNode,
        undo: &'a Undo,
        snapshot: Option<&Snapshot>,
        skipped: &[NodeName],
        options: &SshOptions,
    ) -> Result<Self> {
        let mut known = match snapshot {
            Some(snapshot) => snapshot.nodes.clone(),
            None => KnownNode::all(&node.admin_api()?.nodes()?)?,
        };
        if let Some(name) = skipped
            .iter()
            .find(|name| !known.iter().any(|known| known.name == **name && !known.control_plane))
        {
            return Err(Error::usage(format!(
                "--skip-node {name}: the cluster has no such worker"
            ))
            .hint("every control-plane node must take part"));
        }
        known.retain(|known| known.name != node.name && !skipped.contains(&known.name));
        let ssh = Ssh::new(&node.host, &node.name, options);
        let peers = known
            .into_iter()
            .map(|known| (ssh.peer_at(known.name, known.address), known.control_plane))
            .collect();
        Ok(Self { ssh, undo, peers })
    }

    pub fn names(&self) -> impl Iterator<Item = NodeName> {
        self.peers.iter().map(|(peer, _)| peer.name.clone())
    }

    /// What the control-plane nodes need of the snapshot. The record goes last, as when it was
    /// taken.
    fn snapshot_files(&self) -> Result<Vec<(&'static str, Source<'static>)>> {
        let source = |name| {
            Source::file(&self.ssh.host.path(self.undo.snapshot.join(name)))
                .map(|source| (name, source))
        };
        [DATA, RECORD].into_iter().map(source).collect()
    }

    /// Runs a phase on all of them, and reports every failure.
    pub fn run(&self, phase: Phase) -> Result<()> {
        let (ssh, undo, workspace) = (&self.ssh, self.undo, Workspace::new(&self.ssh, "rollback")?);
        let files = if (phase, undo.scope) == (Phase::Check, Scope::Etcd) {
            self.snapshot_files()?
        } else {
            Vec::new()
        };
        let args = [
            name_of(phase),
            undo.hop.to_string(),
            name_of(undo.scope),
            format!("{}s", undo.patience.as_secs()),
        ];
        // With no data to restore, control-plane nodes take turns, and the API stays up.
        let at_once = if (phase, undo.scope) == (Phase::Start, Scope::ControlPlane) {
            1
        } else {
            ssh.width()
        };
        let results = parallel::map(&self.peers, at_once, |(peer, is_control_plane)| {
            let run = || {
                for (name, source) in files.iter().filter(|_| *is_control_plane) {
                    ssh.put(peer, source, &backup::directory(undo.hop).join(name), 0o600)?;
                }
                let command = workspace.installer(peer, None)?.arg("rollback-phase").args(&args);
                ssh.ask::<serde_json::Value>(
                    peer,
                    command.timeout(undo.patience * 2 + restore_tool::TIMEOUT),
                )?;
                if phase == Phase::Finish { workspace.remove(peer) } else { Ok(()) }
            };
            (peer.name.clone(), recorded(&ssh.host, &peer.name, phase, run))
        });
        match phase {
            Phase::Check => all_or_report(results, "so nothing was changed"),
            _ => all_or_report(results, "so the rollback is unfinished")
                .map_err(|error| error.with_kind(ErrorKind::Failed)),
        }
        .map(drop)
    }
}

fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is skipped").get_name().to_owned()
}

//! The phases of a rollback, on one node.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sealift_engine::cluster::lease;
use sealift_engine::protocol::{Lease, NodeChange, NodeView};
use sealift_host::Host;
use sealift_host::history::{DoneStep, Fact};
use sealift_manifests::{Error, NodeName, Result, Version, text, yaml};
use sealift_this_node::backup::{Backup, Part, old_kubelet};
use sealift_this_node::control_plane::{readiness, restart};
use sealift_this_node::etcd::Etcd;
use sealift_this_node::etcd::snapshot::{DATA, Snapshot};
use sealift_this_node::journal::{Journal, Rollback, RunState, Scope};
use sealift_this_node::runtime::Runtime;
use sealift_this_node::{ThisNode, backup, kubelet, kubelet_health, static_pods};
use serde_json::Value;

use super::credentials;
use super::member::Member;
use super::way_back::WayBack;
use crate::certs::rotation;
use crate::upgrade::{configuration, workloads};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Phase {
    Check,
    Prepare,
    Kubelet,
    Stop,
    Start,
    Health,
    Finish,
}

impl Phase {
    /// Kubelets go back before API servers, so that none is ever the newer.
    pub const ALL: [Self; 7] = [
        Self::Check,
        Self::Prepare,
        Self::Kubelet,
        Self::Stop,
        Self::Start,
        Self::Health,
        Self::Finish,
    ];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Check => "checking what the rollback needs",
            Self::Prepare => "preparing, with nothing stopped yet",
            Self::Kubelet => "putting the kubelet back",
            Self::Stop => "stopping what must not run while data is restored",
            Self::Start => "starting the old version",
            Self::Health => "checking health",
            Self::Finish => "tidying up",
        })
    }
}

/// What a rollback undoes.
#[derive(Debug, Clone)]
pub struct Undo {
    /// The earliest hop. Every later one is undone with it.
    pub hop: Version,
    /// As it applies to a control-plane node. A worker has only its kubelet to put back.
    pub scope: Scope,
    /// The directory with the etcd snapshot.
    pub snapshot: PathBuf,
    pub patience: Duration,
}

impl Undo {
    fn scope_on(&self, node: &ThisNode) -> Scope {
        if node.is_control_plane { self.scope } else { Scope::Kubelet }
    }
}

pub fn run(node: &ThisNode, undo: &Undo, phase: Phase) -> Result<()> {
    recorded(&node.host, &node.name, phase, || work(node, undo, phase))
}

/// Makes `work` a step of this run's record. The check is none, since it changes nothing.
pub fn recorded(
    host: &Host,
    node: &NodeName,
    phase: Phase,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (began, outcome) = (host.system.elapsed(), work());
    if phase != Phase::Check {
        host.system.record(Fact::Step(DoneStep {
            node: node.clone(),
            name: format!("rollback{phase:?}"),
            title: phase.to_string(),
            ended: host.system.now(),
            seconds: (host.system.elapsed() - began).as_secs(),
            error: outcome.as_ref().err().map(Error::to_string),
        }));
    }
    outcome
}

fn work(node: &ThisNode, undo: &Undo, phase: Phase) -> Result<()> {
    let host = &node.host;
    host.system.take_over(host.root())?;
    sealift_host::fapolicyd::recover(host)?;
    let scope = undo.scope_on(node);
    if phase == Phase::Check {
        return check(node, undo);
    }
    crate::config::undo::recover(host)?;
    if phase == Phase::Finish {
        return finish(node, undo, scope);
    }
    // A control-plane node that never began the hop must restore etcd all the same, and keeps its
    // files.
    let backup = match Backup::load(host, undo.hop)? {
        None if scope == Scope::Etcd => Some(Backup::take(node, undo.hop)?),
        found => found,
    };
    match (phase, scope, &backup) {
        (Phase::Prepare, _, Some(backup)) => {
            backup.keep_later_edits(host, Part::Kubelet)?;
            if scope != Scope::Kubelet {
                backup.keep_later_edits(host, Part::StaticPods)?;
            }
            if scope == Scope::Etcd {
                let (runtime, snapshot) = (Runtime::find(host)?, snapshot_in(node, undo)?);
                Member::of(host, backup)?.prepare(&runtime, &snapshot, &undo.snapshot)?;
            }
            Ok(())
        }
        (Phase::Kubelet, _, Some(backup)) => {
            let begun = Rollback {
                hop: undo.hop,
                scope: undo.scope,
                control_plane: node.is_control_plane,
                restored: false,
            };
            Journal::update(host, |journal| journal.rollback = Some(begun))?;
            if scope >= Scope::EtcdRestored {
                credentials::restore_subjects(host, backup)?;
            }
            if scope == Scope::EtcdRestored {
                // The data is the old version's already, and the kubelet is about to start.
                stop(host)?;
            }
            old_kubelet::put_back_to(host, node.is_control_plane, backup.kubelet)
        }
        (Phase::Stop, Scope::Etcd, _) => stop(host),
        (Phase::Start, _, Some(backup)) if scope != Scope::Kubelet => {
            if scope == Scope::Etcd {
                Member::of(host, backup)?.swap(&snapshot_in(node, undo)?)?;
            }
            if scope >= Scope::EtcdRestored {
                credentials::restore_encryption(host, backup)?;
            }
            backup.restore(host, Part::Kubeadm)?;
            restart::run(node, |restart| {
                backup.restore(host, Part::StaticPods)?;
                restart.stop(&static_pods::ALL)
            })?;
            if scope == Scope::ControlPlane {
                // The others go on serving meanwhile. One that is broken must not hold up the rest.
                let up = host.wait_until("this control-plane node", undo.patience, || {
                    readiness::are_ready(node)
                });
                up.unwrap_or_else(|error| host.say(error.message));
            }
            Ok(())
        }
        (Phase::Health, ..) => health(node, undo, scope),
        _ => Ok(()),
    }
}

/// The snapshot's record, if the data beside it is intact and from before this hop.
fn snapshot_in(node: &ThisNode, undo: &Undo) -> Result<Snapshot> {
    let (host, directory): (_, &Path) = (&node.host, &undo.snapshot);
    let snapshot = Snapshot::load(host, directory)?
        .filter(|snapshot| snapshot.hop == undo.hop)
        .ok_or_else(|| {
            Error::refused(format!(
                "this node has no {} from before {}",
                directory.join(DATA).display(),
                undo.hop
            ))
            .hint(
                "run `sealift-node rollback --cluster` on the control-plane node that has this file, \
             or copy its directory here and give --snapshot DIR",
            )
        })?;
    match host.digest(&directory.join(DATA)) == Some(snapshot.digest) {
        true => Ok(snapshot),
        false => {
            Err(Error::refused(format!("{} is missing or damaged", directory.join(DATA).display()))
                .hint("give an intact copy of the directory with --snapshot DIR"))
        }
    }
}

/// For a node with no backup from before `hop`: refuses unless it has nothing of that hop to undo.
pub fn check_is_before(node: &ThisNode, hop: Version) -> Result<()> {
    let (host, ways) = (&node.host, WayBack::all(&node.host)?);
    let kubelet = node.installed_kubelet()?;
    let newest = static_pods::versions(host)?.map_or(kubelet, |(_, newest)| newest.max(kubelet));
    if newest < hop && ways.iter().all(|way| way.before_hop < hop) {
        return Ok(());
    }
    let remedy = match ways.is_empty() {
        true => {
            "put its old binaries and manifests back by hand, or remove it from the cluster".into()
        }
        false => Vec::from_iter(ways.iter().map(WayBack::to_string)).join("; "),
    };
    Err(Error::refused(format!("this node is at {newest}, and has no backup from before {hop}"))
        .hint(remedy))
}

/// Refuses a rollback that this node could not finish. It changes nothing.
pub fn check(node: &ThisNode, undo: &Undo) -> Result<()> {
    let (host, scope) = (&node.host, undo.scope_on(node));
    // The manifests in a backup sign from a file that now has two CAs.
    if let Some(rotating) = rotation::finding(host)?.filter(|_| scope != Scope::Kubelet) {
        return Err(Error::refused(rotating.message).hint(rotating.remedy));
    }
    let Some(backup) = Backup::load(host, undo.hop)? else {
        return check_is_before(node, undo.hop);
    };
    if scope == Scope::Kubelet {
        return Ok(());
    }
    let runtime = Runtime::find(host)?;
    runtime.check_tools(node.is_control_plane)?;
    let present = runtime.images()?;
    let missing: Vec<_> =
        backup.images.iter().filter(|image| !present.contains_key(&image.lookup_name())).collect();
    if !missing.is_empty() {
        return Err(Error::refused(format!("the node no longer has {}", text::list(missing)))
            .hint("import them with `ctr -n k8s.io images import`, from another node or an older bundle"));
    }
    if scope == Scope::Etcd {
        Member::of(host, &backup)?.check(&snapshot_in(node, undo)?, &undo.snapshot)
    } else {
        Ok(())
    }
}

/// The manifests go first, so that after a power cut nothing of the new version meets restored data.
pub(crate) fn stop(host: &Host) -> Result<()> {
    static_pods::ALL.iter().try_for_each(|component| host.remove(static_pods::path(*component)))?;
    kubelet::stop(host)?;
    let runtime = Runtime::find(host)?;
    host.wait_until("the control plane to stop", Duration::from_secs(120), || {
        match runtime.kill_system_containers(&static_pods::ALL)? {
            0 => Ok(()),
            running => {
                Err(Error::failed(format!("{} still running", text::count(running, "container"))))
            }
        }
    })
}

fn health(node: &ThisNode, undo: &Undo, scope: Scope) -> Result<()> {
    if scope != Scope::Kubelet {
        let healthy = node.host.wait_until("the control plane", undo.patience, || {
            readiness::are_ready(node)?;
            Etcd::of(node)?.all_healthy()
        });
        healthy.map_err(|error| error.hint("etcd needs every control-plane node rolled back; when they are, run the same command again"))?;
    }
    // A kubelet may have to go back alone precisely because the API server is down.
    if undo.scope == Scope::Kubelet && node.kubelet_api().get_text("/readyz").is_err() {
        node.host.say("the API server does not answer, so the kubelet is only seen to stay up");
        return kubelet_health::await_steady(&node.host, undo.patience, || Ok(()));
    }
    kubelet_health::await_return(node, node.installed_kubelet()?, undo.patience)
}

fn finish(node: &ThisNode, undo: &Undo, scope: Scope) -> Result<()> {
    let host = &node.host;
    Journal::update(host, Journal::restored)?;
    let backup = Backup::load(host, undo.hop)?;
    if let Some(backup) = backup.as_ref().filter(|_| scope == Scope::Etcd) {
        Member::of(host, backup)?.tidy()?;
    }
    if scope >= Scope::EtcdRestored {
        host.wait_until("the API server", undo.patience, || {
            forget_the_run(node).and_then(|()| rotation::after_restore(node))
        })?;
    }
    if let Some(backup) = backup.as_ref().filter(|_| scope == Scope::ControlPlane) {
        host.wait_until("the API server", undo.patience, || lower_version(node, backup.version()))?;
    }
    if scope != Scope::Kubelet {
        let restore = || configuration::restore_stored(node, undo.hop);
        host.wait_until("the API server", undo.patience, restore)?;
    }
    // A control-plane node whose kubelet went back alone still has the rest of the hop to undo.
    if !(node.is_control_plane && scope == Scope::Kubelet) {
        let undone = backup::hops(host)?.into_iter().filter(|hop| *hop >= undo.hop);
        undone.rev().try_for_each(|hop| backup::remove(host, hop))?;
    }
    Journal::update(host, |journal| {
        if journal.rollback.take().is_some() {
            journal.end_run(RunState::RolledBack);
        }
    })
}

/// With no data restored, kubeadm-config still names the new version. A control-plane node that joins
/// would get it, and the next upgrade would take the hop for begun, and so take no snapshot.
fn lower_version(node: &ThisNode, old: Version) -> Result<()> {
    const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
    let api = node.admin_api()?;
    if api.cluster_configuration()?.version()? <= old {
        return Ok(());
    }
    let mut config_map: Value = api.get(PATH)?;
    let setting = &mut config_map["data"]["ClusterConfiguration"];
    let mut config: Value =
        text::from_secret_yaml(setting.as_str().unwrap_or_default().as_bytes())?;
    config["kubernetesVersion"] = old.to_string().into();
    *setting = yaml::to_text(&config).into();
    Ok(api.put::<Value>(PATH, &config_map).map(drop)?)
}

/// The snapshot was taken in the middle of an upgrade, and brought back its Lease, its orders, its
/// cordon, and its list of the workloads to wait for.
pub(crate) fn forget_the_run(node: &ThisNode) -> Result<()> {
    let api = node.admin_api()?;
    if let Some(held) = lease::get(&api)?.filter(|lease| lease.holder.is_some()) {
        lease::put(&api, &Lease { holder: None, paused: false, ..held }, node.host.system.now())?;
    }
    for view in api.nodes()?.iter().map(NodeView::of) {
        let view = view?;
        if view.cordon.is_some() {
            api.patch_node(&view.name, &NodeChange::Uncordon.merge_patch(&view))?;
        }
        if view.order.is_some() || view.report.is_some() {
            api.patch_node(&view.name, &NodeView::forgetting_patch())?;
        }
    }
    workloads::forget(&api)
}

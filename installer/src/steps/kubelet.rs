//! The kubelet's swap. Guards against a kubelet newer than its API server, and against a node that
//! is left without a working kubelet.

use std::time::Duration;

use sealift_manifests::{Error, Result, Version, manifest::Binary};
use serde_json::Value;

use super::kubelet_trial;
use crate::{
    backup::{self, Backup, Part},
    host::{Host, Streak},
    job::Job,
    journal::Journal,
    node::{ThisNode, cri_annotation, etcd::Etcd, kubelet, restart, static_pods},
    packages,
    protocol::NodeView,
    store,
};

/// A kubelet counts as healthy when it has been so for this long.
const STEADY_FOR: Duration = Duration::from_secs(2);

/// A node that is drained before its kubeadm runs has no configuration to try the kubelet on yet.
pub fn prepare(job: &Job, version: Version) -> Result<()> {
    match Journal::load(&job.node.host)?.progress.configured < Some(version) {
        true if job.node.is_control_plane => Ok(()),
        _ => kubelet_trial::run(job, version),
    }
}

/// Whether the new kubelet may start with the new static pods, which spares them a second restart.
/// The node must be drained, have the only API server, and have files that this kubelet accepts.
pub fn can_join_the_restart(job: &Job, version: Version) -> Result<bool> {
    let (node, api) = (&job.node, job.node.admin_api()?);
    let nodes = node.host.wait_until("the API server", job.options.health_timeout, || {
        NodeView::all(&api.nodes()?)
    })?;
    let mut control_planes = nodes.iter().filter(|it| it.is_control_plane || it.name == node.name);
    Ok(control_planes.all(|it| it.name == node.name && it.cordon.is_some() && it.unschedulable)
        && node.installed_kubelet()? < version
        && kubelet_trial::run(job, version).is_ok())
}

pub fn install(job: &Job, version: Version) -> Result<()> {
    let mut binaries = vec![Binary::Kubectl, Binary::Kubelet];
    binaries.retain(|binary| job.node.binaries.contains_key(binary));
    packages::install_binaries(job, version, &binaries)
}

/// Whatever an order says, the kubelet is swapped only after kubeadm, the control plane and a cordon.
pub fn get_ready(job: &Job, version: Version) -> Result<()> {
    let (node, host) = (&job.node, &job.node.host);
    store::hop(job.bundle, version)?;
    if Journal::load(host)?.progress.configured < Some(version) {
        return Err(Error::refused(format!("the node is not configured for {version}: its kubelet was put back after a restart"))
            .hint("read `sealift-node status` and `journalctl -u kubelet` there, remove the cause, then run the same command again"));
    }
    let api = node.kubelet_api();
    host.wait_until("the control plane", job.options.health_timeout, || {
        let served = api.server_version()?.min(api.cluster_configuration()?.version()?);
        match (served >= version, api.node(&node.name)?.spec.unschedulable) {
            (false, _) => {
                Err(Error::failed(format!("it is at {served}, and a kubelet may not be newer")))
            }
            (_, false) => Err(Error::failed(format!("{} is not cordoned", node.name))),
            _ => Ok(()),
        }
    })
}

pub fn swap(job: &Job, version: Version) -> Result<()> {
    let (node, host, patience) = (&job.node, &job.node.host, job.options.health_timeout);
    // A kubelet of another minor takes the static pods for new ones, and starts them anew.
    let restarts_pods =
        node.is_control_plane && node.installed_kubelet()?.series() != version.series();
    if restarts_pods {
        host.wait_until("every etcd member", patience, || Etcd::of(node)?.all_healthy())?;
    }
    install(job, version)?;
    let started = match restarts_pods {
        true => restart::run(node, |restart| restart.stop(&static_pods::ALL))
            .and_then(|startup| startup.await_all(patience)),
        false => kubelet::restart(host),
    };
    let healthy =
        started.and_then(|()| await_steady(host, patience, || is_ready_at(node, version)));
    let mut error = match healthy {
        // This also waits for other nodes, whose trouble is no reason to go back.
        Ok(()) if restarts_pods => return static_pods::await_back_in_service(node, patience),
        Ok(()) => return Ok(()),
        Err(error) => error,
    };

    error.message = format!(
        "the kubelet {version} did not become healthy: {error}\n{}",
        kubelet::last_log_lines(host)
    );
    host.say(format!("the kubelet {version} is not healthy; putting the old one back"));
    let back = put_back(host, node.is_control_plane)
        .and_then(|old| await_return(node, old, job.options.health_timeout).map(|()| old));
    error.message += &match back {
        Ok(old) => {
            format!("\nThe kubelet {old} and its configuration are back, and the node is Ready.")
        }
        Err(second) => {
            format!("\nGoing back failed too, so the node has no healthy kubelet: {second}")
        }
    };
    Err(error.hint(
        "remove the cause (see `journalctl -u kubelet` there), then run the same command again",
    ))
}

/// Waits until a kubelet that was put back is healthy. Its Node may look right without its doing, as
/// it was before the swap or in a restored etcd, so it must also be seen to renew its Lease.
pub fn await_return(node: &ThisNode, version: Version, patience: Duration) -> Result<()> {
    let path =
        format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", node.name);
    let mut first = None;
    await_steady(&node.host, patience, || {
        let renewed = node.kubelet_api().get::<Value>(&path)?["spec"]["renewTime"].take();
        if *first.get_or_insert_with(|| renewed.clone()) == renewed {
            return Err(Error::failed("it has not renewed its Lease yet"));
        }
        is_ready_at(node, version)?;
        cri_annotation::restore(node)
    })
}

fn is_ready_at(node: &ThisNode, version: Version) -> Result<()> {
    let seen = node.kubelet_api().node(&node.name)?;
    match (seen.kubelet() == Some(version), seen.is_ready()) {
        (true, true) => Ok(()),
        (true, false) => Err(Error::failed("the Node is not Ready")),
        (false, _) => Err(Error::failed(format!(
            "the Node still reports {}",
            seen.status.node_info.kubelet_version
        ))),
    }
}

/// Waits until the kubelet stays up and `also` holds. Gives up early on a crash loop.
pub fn await_steady(
    host: &Host,
    patience: Duration,
    mut also: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (mut streak, mut restarts) = (Streak::of(STEADY_FOR, "it has only just come up"), 0);
    host.wait_until("the kubelet", patience, || {
        let activity = kubelet::activity(host)?;
        if activity.is_crashing() {
            return Ok(Err(Error::failed(format!("it has crashed {} times", activity.restarts))));
        }
        let is_up = activity.running
            && std::mem::replace(&mut restarts, activity.restarts) == activity.restarts;
        let look = if is_up { also() } else { Err(Error::failed("it is not running")) };
        streak.count(look, host.system.elapsed()).map(Ok)
    })?
}

/// Restores the kubelet that ran before the latest hop, with the configuration that it ran with,
/// and restarts it. Returns its version.
pub fn put_back(host: &Host, is_control_plane: bool) -> Result<Version> {
    let last = Backup::all(host)?.pop();
    let last = last.ok_or_else(|| Error::failed(format!("{} holds no backup", backup::FOLDER)))?;
    put_back_to(host, is_control_plane, last.kubelet).map(|()| last.kubelet)
}

/// The same for the kubelet `old`, which one of the backups holds.
pub fn put_back_to(host: &Host, is_control_plane: bool, old: Version) -> Result<()> {
    // With one drain for several hops, kubeadm has run more than once since that kubelet started.
    let since = Vec::from_iter(Backup::all(host)?.into_iter().skip_while(|it| it.kubelet != old));

    Journal::update(host, Journal::begin_undo)?;
    since[0].restore(host, Part::Kubelet)?;
    if !is_control_plane {
        since[0].restore(host, Part::Kubeadm)?;
    }
    kubelet::restart(host)?;
    crate::admission::before_undo(host)?;
    Journal::update(host, Journal::undone)?;
    // A control plane keeps its backups: its static pods are still the new ones.
    since
        .iter()
        .rev()
        .filter(|_| !is_control_plane)
        .try_for_each(|backup| backup::remove(host, backup.hop))
}

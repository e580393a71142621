//! The kubelet's swap. Guards against a kubelet newer than its API server, and against a node that
//! is left without a working kubelet.

use std::time::Duration;

use sealift_manifests::{Error, Result, Version, manifest::Binary};
use serde_json::Value;

use crate::{
    backup::{self, Backup, Part},
    host::{Host, Streak},
    job::Job,
    journal::Journal,
    node::{ThisNode, cri_annotation, kubelet},
    packages, store,
};

/// A kubelet that systemd has had to restart this often will not become healthy.
const CRASH_LOOP: u32 = 5;
/// A kubelet counts as healthy when it has been so at this many looks in a row, a second apart.
const STEADY_LOOKS: u32 = 3;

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
    let (node, host) = (&job.node, &job.node.host);
    let mut binaries = vec![Binary::Kubectl, Binary::Kubelet];
    binaries.retain(|binary| node.binaries.contains_key(binary));
    packages::install_binaries(job, version, &binaries)?;
    let healthy = kubelet::restart(host).and_then(|()| {
        await_steady(host, job.options.health_timeout, || is_ready_at(node, version))
    });
    let Err(mut error) = healthy else { return Ok(()) };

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
    let (mut streak, mut restarts) = (Streak::of(STEADY_LOOKS, "it has only just come up"), 0);
    host.wait_until("the kubelet", patience, || {
        let activity = kubelet::activity(host)?;
        if activity.restarts >= CRASH_LOOP {
            return Ok(Err(Error::failed(format!("it has crashed {} times", activity.restarts))));
        }
        let is_up = activity.running
            && std::mem::replace(&mut restarts, activity.restarts) == activity.restarts;
        streak.count(if is_up { also() } else { Err(Error::failed("it is not running")) }).map(Ok)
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

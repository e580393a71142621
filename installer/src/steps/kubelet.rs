//! The kubelet's swap. Guards against a kubelet newer than its API server, and against a node that
//! is left without a working kubelet.

use std::time::Duration;

use sealift_manifests::{Error, Result, Version, manifest::Binary};

use crate::{
    backup::{self, Backup, Part},
    host::Host,
    job::Job,
    journal::Journal,
    node::{ThisNode, cri_annotation, kubelet},
    store,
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
    for binary in [Binary::Kubectl, Binary::Kubelet]
        .into_iter()
        .filter(|binary| node.binaries.contains_key(binary))
    {
        store::install(node, job.bundle, version, binary)?;
    }
    let Err(mut error) = restart_and_await(node, version, job.options.health_timeout) else {
        return Ok(());
    };

    error.message = format!(
        "the kubelet {version} did not become healthy: {error}\n{}",
        kubelet::last_log_lines(host)
    );
    host.say(format!("the kubelet {version} is not healthy; putting the old one back"));
    let back = put_back(host, node.is_control_plane)
        .and_then(|old| await_health(node, old, job.options.health_timeout).map(|()| old));
    Err(match back {
        Ok(old) => {
            error.message += &format!(
                "\nThe kubelet {old} and its configuration are back, and the node is Ready."
            );
            error.hint("remove the cause (see `journalctl -u kubelet` there), then run the same command again")
        }
        Err(second) => {
            error.message +=
                &format!("\nGoing back failed too, so the node has no healthy kubelet: {second}");
            error.hint("remove the cause (see `journalctl -u kubelet` there), then run `sealift-node rollback` there")
        }
    })
}

fn restart_and_await(node: &ThisNode, version: Version, patience: Duration) -> Result<()> {
    kubelet::restart(&node.host)?;
    await_health(node, version, patience)
}

/// Waits until the kubelet stays up, and its Node is Ready at `version` and fit for kubeadm.
pub fn await_health(node: &ThisNode, version: Version, patience: Duration) -> Result<()> {
    let api = node.kubelet_api();
    await_steady(&node.host, patience, || {
        let seen = api.node(&node.name)?;
        match (seen.kubelet() == Some(version), seen.is_ready()) {
            (true, true) => cri_annotation::restore(node),
            (true, false) => Err(Error::failed("the Node is not Ready")),
            (false, _) => Err(Error::failed(format!(
                "the Node still reports {}",
                seen.status.node_info.kubelet_version
            ))),
        }
    })
}

/// Waits until the kubelet stays up and `also` holds. Gives up early on a crash loop.
pub fn await_steady(host: &Host, patience: Duration, also: impl Fn() -> Result<()>) -> Result<()> {
    let (mut steady, mut restarts) = (0, 0);
    host.wait_until("the kubelet", patience, || {
        let (activity, was_steady) = (kubelet::activity(host)?, std::mem::take(&mut steady));
        if activity.restarts >= CRASH_LOOP {
            return Ok(Err(Error::failed(format!("it has crashed {} times", activity.restarts))));
        }
        if !activity.running
            || std::mem::replace(&mut restarts, activity.restarts) != activity.restarts
        {
            return Err(Error::failed("it is not running"));
        }
        also()?;
        steady = was_steady + 1;
        if steady < STEADY_LOOKS {
            Err(Error::failed("it has only just come up"))
        } else {
            Ok(Ok(()))
        }
    })?
}

/// Restores the kubelet that ran before, with the configuration that it ran with, and restarts it.
/// Returns its version.
pub fn put_back(host: &Host, is_control_plane: bool) -> Result<Version> {
    let backups = Backup::all(host)?;
    let old = backups
        .last()
        .map(|last| last.kubelet)
        .ok_or_else(|| Error::failed(format!("{} holds no backup", backup::FOLDER)))?;
    // With one drain for several hops, kubeadm has run more than once since that kubelet started.
    let since: Vec<&Backup> = backups.iter().filter(|backup| backup.kubelet == old).collect();

    Journal::update(host, Journal::begin_undo)?;
    since[0].restore(host, Part::Kubelet)?;
    if !is_control_plane {
        since[0].restore(host, Part::Kubeadm)?;
    }
    kubelet::restart(host)?;
    Journal::update(host, Journal::undone)?;
    // A control plane keeps its backups: its static pods are still the new ones.
    since
        .iter()
        .rev()
        .filter(|_| !is_control_plane)
        .try_for_each(|backup| backup::remove(host, backup.hop))?;
    Ok(old)
}

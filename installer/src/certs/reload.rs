//! Puts a change into effect: writes it, restarts its readers, and looks at what is then served.

use std::time::Duration;

use sealift_manifests::{Error, Result, manifest::Component, text};

use super::{
    change::{Change, PREVIOUS},
    inventory::{Inventory, Leaf},
    place::Reader,
    served,
};
use crate::{
    host::Host,
    node::{ThisNode, etcd::Etcd, kubelet, runtime::Runtime, static_pods},
    steps::kubelet::await_return,
};

/// For requests under way. Watches never end by themselves, and their clients reconnect.
const GRACE: Duration = Duration::from_secs(5);

/// Writes and restarts, and waits for nothing.
pub fn commit(host: &Host, change: &Change) -> Result<()> {
    if change.is_empty() {
        return Ok(());
    }
    change.record(host)?;
    finish(host, change)
}

/// Works without an API server, and does nothing unless a change was cut off.
pub fn finish_interrupted(host: &Host) -> Result<()> {
    if Change::is_pending(host) {
        host.system.take_over(host.root())?;
    }
    let Some(change) = Change::pending(host)? else { return Ok(()) };
    host.say("the last run did not finish replacing certificates; finishing that");
    finish(host, &change)
}

fn finish(host: &Host, change: &Change) -> Result<()> {
    change.write(host)?;
    let mut pods = static_pods::ALL.to_vec();
    pods.retain(|component| change.restarts.contains(&Reader::Pod(*component)));
    if !pods.is_empty() {
        host.say(format!("restarting {}", text::list(&pods)));
        let runtime = Runtime::find(host)?;
        // etcd goes last, so that the API server can answer what it has accepted.
        let (etcd, others): (Vec<_>, Vec<_>) = pods.iter().partition(|it| **it == Component::Etcd);
        for batch in [others, etcd].iter().filter(|batch| !batch.is_empty()) {
            runtime.stop_system_containers(batch, GRACE)?;
        }
    }
    // A restart also makes the kubelet forget its back-off, which can be five minutes.
    if !change.restarts.is_empty() {
        kubelet::restart(host)?;
    }
    Change::forget(host)
}

/// Commits in a working cluster, once it can spare this node, and waits until the node serves.
pub fn roll(node: &ThisNode, change: &Change, patience: Duration) -> Result<()> {
    await_turn(node, change, patience)?;
    commit(&node.host, change)?;
    await_serving(node, patience)
}

/// Like [`roll`], and puts the old files back if the node does not come up with the new ones.
pub fn roll_or_undo(node: &ThisNode, change: &Change, patience: Duration) -> Result<()> {
    await_turn(node, change, patience)?;
    commit(&node.host, change)?;
    let Err(mut error) = await_serving(node, patience) else { return Ok(()) };
    if !change.is_empty() {
        node.host.say("putting the earlier certificates back");
        let back =
            commit(&node.host, &change.reversed()).and_then(|()| await_serving(node, patience));
        error.message += &match back {
            Ok(()) => "\nThe earlier certificates are back, and the node works.".to_owned(),
            Err(second) => format!("\nGoing back to the earlier certificates failed too: {second}"),
        };
    }
    Err(error)
}

fn await_turn(node: &ThisNode, change: &Change, patience: Duration) -> Result<()> {
    if !change.restarts.iter().any(|reader| matches!(reader, Reader::Pod(_))) {
        return Ok(());
    }
    node.host.wait_until("the other control planes", patience, || can_be_spared(node))
}

/// Succeeds if etcd keeps its quorum, and the API its other servers, while this node restarts.
pub fn can_be_spared(node: &ThisNode) -> Result<()> {
    let pods = node.admin_api()?.control_plane_pods()?;
    let mut servers = pods.iter().filter(|pod| pod.is_static(Component::KubeApiserver));
    match servers.find(|pod| pod.spec.node_name != node.name.as_str() && !pod.is_ready()) {
        Some(pod) => Err(Error::failed(format!("{}: {}", pod.metadata.name, pod.trouble()))
            .hint("bring that control plane back first; `sealift-node certs check` there shows what has expired")),
        None => Etcd::of(node)?.all_healthy(),
    }
}

/// Waits until each server presents what is in its file, and each component is ready.
pub fn await_serving(node: &ThisNode, patience: Duration) -> Result<()> {
    let host = &node.host;
    let serving = host.wait_until("this node's components", patience, || {
        let inventory = Inventory::of(host);
        inventory.leaves.iter().try_for_each(|leaf| is_served(&inventory, leaf))?;
        if node.is_control_plane {
            static_pods::are_ready(node)?;
        }
        Ok(())
    });
    serving.and_then(|()| await_return(node, node.installed_kubelet()?, patience)).map_err(
        |error| {
            error.or_hint(format!(
                "read `journalctl -u kubelet` and /var/log/pods, then run the same command again; \
             the earlier files are in {PREVIOUS}"
            ))
        },
    )
}

pub fn is_served(inventory: &Inventory, leaf: &Leaf) -> Result<()> {
    stale(inventory, leaf)?.map_or(Ok(()), |stale| Err(Error::failed(stale)))
}

/// Says so if the server of `leaf` presents a certificate that is in none of its files.
pub fn stale(inventory: &Inventory, leaf: &Leaf) -> Result<Option<String>> {
    let Some(address) = leaf.used.served_at else { return Ok(None) };
    let served = served::at(address)?;
    let is_it = |it: &Leaf| it.certificate == served && it.used.readers == leaf.used.readers;
    Ok((!inventory.leaves.iter().any(is_it)).then(|| {
        format!(
            "{address} serves another certificate than {}, valid until {}",
            leaf.name, served.not_after
        )
    }))
}

//! Whether a kubelet that has just been started stays up, and its Node becomes Ready.

use std::time::Duration;

use sealift_host::{Host, Streak};
use sealift_manifests::{Error, Result, Version};
use serde_json::Value;

use crate::{ThisNode, cri_annotation, kubelet};

/// A kubelet counts as healthy when it has been so for this long.
const STEADY_FOR: Duration = Duration::from_secs(2);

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

pub fn is_ready_at(node: &ThisNode, version: Version) -> Result<()> {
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

//! Events, so that `kubectl describe node` and the site's monitoring show the upgrade.

use sealift_kube::Client;
use sealift_manifests::{NodeName, Result};
use sealift_this_node::ThisNode;
use serde_json::{Value, json};

const MAX_MESSAGE: usize = 1000;

/// Best effort: an Event that cannot be written is no reason to stop.
pub fn record(api: &Client, leader: &ThisNode, node: &NodeName, outcome: &Result<String>) {
    let (kind, reason, message) = match outcome {
        Ok(message) => ("Normal", "UpgradeStepDone", message),
        Err(error) => ("Warning", "UpgradeStepFailed", &error.message),
    };
    let now = format!("{:.0}", leader.host.system.now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": "sealift-"},
        // The kubelet, too, gives a Node's name as its uid, and `kubectl describe` looks for that.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
        "type": kind,
        "reason": reason,
        "message": message[..message.floor_char_boundary(MAX_MESSAGE)],
        "source": {"component": "sealift", "host": leader.name},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let _ = api.post::<Value>("/api/v1/namespaces/default/events", &event);
}

//! kubeadm's own record of a node's CRI socket, without which it refuses to work there.
//!
//! kubeadm 1.34 moves it from an annotation of the Node into a file. Putting the files of before
//! back therefore leaves it in neither place.

use sealift_manifests::Result;
use serde_json::json;

use crate::{ThisNode, kubelet, runtime};

pub const ANNOTATION: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// Writes the annotation if the node has no record at all.
pub fn restore(node: &ThisNode) -> Result<()> {
    let api = node.kubelet_api();
    if node.host.exists(kubelet::INSTANCE_CONFIG)
        || api.node(&node.name)?.metadata.annotations.contains_key(ANNOTATION)
    {
        return Ok(());
    }
    let socket = format!("unix://{}", runtime::cri_socket(&node.host)?.display());
    api.patch_node(&node.name, &json!({"metadata": {"annotations": {ANNOTATION: socket}}}))?;
    Ok(())
}

//! Every image that kubeadm will ask for is in the bundle or on the node.

use sealift_manifests::Result;

use super::{Finding, NodeSubject};
use crate::{images, node::containerd::Containerd};

pub fn check(NodeSubject { job, outlook }: &NodeSubject) -> Result<Vec<Finding>> {
    let needed = images::needed(
        job.bundle.manifest(),
        &outlook.config,
        job.node.is_control_plane,
        outlook.plan.from,
    )?;
    let present = Containerd::find(&job.node.host)?.images()?;
    let findings = needed.unsupplied.iter().filter(|name| !present.contains_key(name)).map(|name| {
        Finding::new(
            format!("kubeadm-config asks for {name}, which is neither in the bundle nor on this node"),
            "add it to `images` in sealift.yaml and build again, or remove the imageTag from kubeadm-config",
        )
    });
    Ok(findings.collect())
}

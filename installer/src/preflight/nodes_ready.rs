//! Every Node is Ready.

use sealift_manifests::Result;

use super::{ClusterSubject, Finding};

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let findings = subject.outlook.cluster.nodes.iter().filter(|node| !node.ready).map(|node| {
        let remedy = match node.control_plane {
            Some(_) => "bring it back, or remove it from the cluster: every control plane must take part",
            None => "bring it back, or go on without it by --skip-check nodes-ready and run `upgrade` again when it returns",
        };
        Finding::new("the Node is not Ready", remedy).on(&node.name).transient()
    });
    Ok(findings.collect())
}

//! Every image that kubeadm will ask for is in the bundle or on the node.

use std::collections::BTreeSet;

use sealift_manifests::{ImageRef, Result};

use super::{Finding, NodeSubject};
use crate::images;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let NodeSubject { job, outlook, .. } = subject;
    let needed = images::needed(
        job.bundle.manifest(),
        &outlook.config,
        job.node.is_control_plane,
        outlook.plan.from,
    )?;
    Ok(judge(&needed.unsupplied, &subject.runtime()?.images()?.into_keys().collect()))
}

fn judge(unsupplied: &BTreeSet<ImageRef>, present: &BTreeSet<ImageRef>) -> Vec<Finding> {
    let findings = unsupplied.difference(present).map(|name| {
        Finding::new(
            format!("kubeadm-config asks for {name}, which is neither in the bundle nor on this node"),
            "add it to `images` in sealift.yaml and build again, or remove the imageTag from kubeadm-config",
        )
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::*, *};

    #[test]
    fn an_overridden_tag_must_be_on_the_node_if_the_bundle_lacks_it() {
        let wanted = ["r.example/etcd:3.5.30".parse().unwrap()].into();
        assert_eq!(judge(&wanted, &wanted), []);
        only(judge(&wanted, &BTreeSet::new()), "r.example/etcd:3.5.30");
    }
}

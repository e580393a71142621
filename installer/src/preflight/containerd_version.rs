//! containerd is new enough for every kubelet to come.

use sealift_manifests::{Result, Version, manifest::Hop};

use super::{Finding, NodeSubject};
use crate::node::runtime::Runtime;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let Some(last) = subject.kubelet_hops().pop() else { return Ok(Vec::new()) };
    let Runtime::Containerd(containerd) = subject.runtime()? else { return Ok(Vec::new()) };
    Ok(Vec::from_iter(judge(containerd.version, last)))
}

fn judge(containerd: Version, hop: &Hop) -> Option<Finding> {
    let least = hop.gates.containerd.filter(|least| containerd < *least)?;
    Some(Finding::new(
        format!(
            "containerd is {containerd}, and the kubelet {} needs {least} or later",
            hop.version
        ),
        "upgrade containerd on this node first; sealift does not",
    ))
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::*, *};

    #[test]
    fn containerd_1_ends_with_kubernetes_1_37() {
        assert_eq!(judge(v("1.7.24"), &hop("1.37.0")), None);
        assert_eq!(judge(v("2.0.0"), &hop("1.38.0")), None);
        only(judge(v("1.7.24"), &hop("1.38.0")), "needs v2.0.0");
    }
}

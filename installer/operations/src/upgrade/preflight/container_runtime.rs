//! The kubelet's runtime is containerd or CRI-O, it answers, and the node has the tools for it.

use sealift_engine::finding::Finding;
use sealift_manifests::Result;

use super::NodeSubject;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let reported = &subject.observed.nodes[0].status.node_info.container_runtime_version;
    let tools = subject.runtime().map(|it| it.check_tools(subject.job.node.is_control_plane));
    Ok(Vec::from_iter(judge(reported, tools)))
}

/// `reported` is as in the Node: `containerd://1.7.24`. The outer error is a runtime's silence.
fn judge(reported: &str, tools: Result<Result<()>>) -> Option<Finding> {
    match (reported.split_once("://"), tools) {
        (Some((name, _)), _) if !["containerd", "cri-o"].contains(&name) => Some(Finding::new(
            format!(
                "the container runtime is {name}, and sealift can put images only into containerd and CRI-O"
            ),
            "move this node to one of them",
        )),
        (_, Err(error)) => Some(Finding::of(error).transient()),
        (_, Ok(tools)) => tools.err().map(Finding::of),
    }
}

#[cfg(test)]
mod tests {
    use sealift_manifests::Error;

    use super::{super::support::testing::*, *};

    #[test]
    fn only_a_known_runtime_that_answers_and_has_its_tools_will_do() {
        let silent = || Err(Error::refused("no containerd answers"));
        assert_eq!(judge("containerd://1.7.24", Ok(Ok(()))), None);
        assert_eq!(judge("cri-o://1.33.0", Ok(Ok(()))), None);
        assert!(only(judge("containerd://Unknown", silent()), "no containerd").transient);
        assert!(!only(judge("docker://27.0.1", silent()), "is docker").transient);
        let bare = Ok(Err(Error::refused("lacks podman")));
        assert!(!only(judge("cri-o://1.33.0", bare), "lacks podman").transient);
    }
}

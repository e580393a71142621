//! The kubelet's runtime is containerd, and answers.

use sealift_manifests::Result;

use super::{Finding, NodeSubject};

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let reported = &subject.outlook.nodes[0].status.node_info.container_runtime_version;
    Ok(Vec::from_iter(judge(reported, subject.runtime().map(drop))))
}

/// `reported` is as in the Node: `containerd://1.7.24`.
fn judge(reported: &str, answer: Result<()>) -> Option<Finding> {
    match (reported.split_once("://"), answer) {
        (Some((name, _)), _) if name != "containerd" => Some(Finding::new(
            format!(
                "the container runtime is {name}, and sealift can put images only into containerd"
            ),
            "move this node to containerd",
        )),
        (_, Err(error)) => {
            Some(Finding::new(error.message, error.hint.unwrap_or_default()).transient())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use sealift_manifests::Error;

    use super::{super::support::testing::*, *};

    #[test]
    fn only_a_containerd_that_answers_will_do() {
        let silent = || Err(Error::refused("no containerd answers"));
        assert_eq!(judge("containerd://1.7.24", Ok(())), None);
        assert!(only(judge("containerd://Unknown", silent()), "no containerd").transient);
        assert!(!only(judge("cri-o://1.33.0", silent()), "is cri-o").transient);
    }
}

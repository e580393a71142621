//! Version skew after a rollback.

use sealift_kube::objects::Node;
use sealift_manifests::{Error, ErrorKind, Result, text};
use sealift_this_node::ThisNode;

use super::undone::Undone;

/// Refuses what would leave a kubelet newer than an API server, or too far behind one. Returns
/// `false` if the API server is away, as is common when a rollback is wanted.
pub fn check(node: &ThisNode, undone: &Undone) -> Result<bool> {
    let judge = || {
        let Some(server) = undone.control_plane else {
            let server = node.kubelet_api().server_version()?;
            return match undone.kubelet.filter(|kubelet| !kubelet.kubelet_fits(server)) {
                Some(kubelet) => Err(Error::refused(format!("a kubelet at {kubelet} cannot work with the API server at {server}"))
                    .hint("roll the control plane back together with it: `sealift-node rollback --cluster`; without ssh, go back at most three minors at a time")),
                None => Ok(()),
            };
        };
        let nodes = node.admin_api()?.nodes()?;
        let stays = |other: &&Node| {
            other.name().is_ok_and(|name| name != node.name && !undone.other_nodes.contains(&name))
        };
        let newer = nodes.iter().filter(stays).filter(|other| {
            other.is_ready()
                && other.kubelet().is_some_and(|kubelet| kubelet.series() > server.series())
        });
        match newer.map(|other| &other.metadata.name).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref names => Err(Error::refused(format!("the kubelets on {} would be newer than the API server at {server}", text::list(names)))
                .hint("use --cluster, or run `sealift-node rollback --kubelet-only` on each of them; remove a node that joined at the new version")),
        }
    };
    match judge() {
        Err(error) if error.kind == ErrorKind::Failed => {
            node.host.say(format!("version skew cannot be checked now: {error}"));
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// For a rollback that could not be checked beforehand.
pub fn check_afterwards(node: &ThisNode, undone: &Undone) -> Result<()> {
    check(node, undone).map(drop).map_err(|error| {
        error
            .about("this node is rolled back, but the cluster is not whole")
            .with_kind(ErrorKind::Failed)
    })
}

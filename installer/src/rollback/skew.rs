//! Version skew after a rollback.

use sealift_manifests::{Error, ErrorKind, Result, text};

use super::undone::Undone;
use crate::{kube::objects::Node, node::ThisNode};

/// Refuses what would leave a kubelet newer than an API server, or too far behind one. With the
/// API server away, as is common when a rollback is wanted, the operator is told and decides.
pub fn check(node: &ThisNode, undone: &Undone) -> Result<()> {
    let judge = || {
        let Some(server) = undone.control_plane else {
            let server = node.kubelet_api().server_version()?;
            return match undone.kubelet.filter(|kubelet| !kubelet.kubelet_fits(server)) {
                Some(kubelet) => Err(Error::refused(format!("a kubelet at {kubelet} cannot work with the API server at {server}"))
                    .hint("roll the control plane back together with it: `sealift-node rollback --cluster`")),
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
                .hint("add --cluster, or first run `sealift-node rollback --kubelet-only` on each of them")),
        }
    };
    judge().or_else(|error| match error.kind {
        ErrorKind::Failed => {
            node.host.say(format!("version skew was not checked, so see to it that no kubelet stays newer than the API server: {error}"));
            Ok(())
        }
        _ => Err(error),
    })
}

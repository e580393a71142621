//! An addon that the user removed stays removed. A kubeadm before 1.32 cannot be told to skip it, and
//! installs it again while its ConfigMap is there. A second kube-proxy beside a CNI's own breaks Services.

use sealift_engine::finding::Finding;
use sealift_kube::system_addons::{ALL, Addon};
use sealift_manifests::Result;
use serde_json::Value;

use super::ClusterSubject;
use crate::kubeadm_addons::SKIPPABLE_FROM;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    if subject.control_plane_hops().iter().any(|hop| hop.version < SKIPPABLE_FROM) {
        let exists =
            |path: String| subject.api.get_if_exists::<Value>(&path).map(|it| it.is_some());
        for addon in ALL {
            let (workload, config_map) = (addon.workload_path(), addon.config_map_path());
            findings.extend(judge(addon, exists(workload)?, exists(config_map)?));
        }
    }
    Ok(findings)
}

fn judge(addon: &Addon, has_workload: bool, has_config_map: bool) -> Option<Finding> {
    (!has_workload && has_config_map).then(|| {
        Finding::new(
            format!("the cluster has no {}, and a kubeadm before 1.32 would install it again for a moment", addon.path),
            format!("remove what is left of it with `kubectl -n kube-system delete configmap {}`", addon.component),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::only, *};
    use sealift_kube::system_addons::KUBE_PROXY;

    #[test]
    fn only_a_config_map_without_its_workload_brings_an_addon_back() {
        only(judge(&KUBE_PROXY, false, true), "no daemonsets/kube-proxy");
        assert_eq!(judge(&KUBE_PROXY, true, true), None);
        assert_eq!(judge(&KUBE_PROXY, false, false), None);
    }
}

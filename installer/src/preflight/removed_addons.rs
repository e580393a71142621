//! An addon that the user removed stays removed. From 1.32, kubeadm installs it again unless its
//! configuration says otherwise, and a second kube-proxy beside a CNI's own breaks Services.

use sealift_manifests::{Result, kubeadm::ClusterConfiguration, manifest::Component};

use super::{ClusterSubject, Finding};
use crate::cluster::addons::{self, Addon};

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for addon in addons::ALL.iter().filter(|_| !subject.control_plane_hops().is_empty()) {
        findings.extend(judge(
            addon,
            addon.workload(subject.api)?.is_some(),
            &subject.outlook.config,
        ));
    }
    Ok(findings)
}

fn judge(addon: &Addon, exists: bool, config: &ClusterConfiguration) -> Option<Finding> {
    let key = if addon.component == Component::KubeProxy { "proxy" } else { "dns" };
    (!exists && config.runs(addon.component)).then(|| {
        Finding::new(
            format!("the cluster has no {}, and kubeadm may install it again", addon.path),
            format!("set `{key}: {{disabled: true}}` with `kubectl -n kube-system edit configmap kubeadm-config`"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::only, *};

    #[test]
    fn an_absent_addon_must_be_declared_so() {
        let found = |exists, config| {
            judge(&addons::ALL[0], exists, &ClusterConfiguration::parse(config).unwrap())
        };
        only(found(false, "{}"), "no daemonsets/kube-proxy");
        assert_eq!(found(true, "{}"), None);
        assert_eq!(found(false, "proxy: {disabled: true}"), None);
    }
}

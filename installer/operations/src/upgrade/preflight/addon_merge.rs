//! The API server will accept CoreDNS and kube-proxy as each hop makes them.

use sealift_engine::finding::Finding;
use sealift_manifests::{ErrorKind, Result};

use super::ClusterSubject;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for forecast in subject.kubeadm_addons()? {
        let (Some(error), addon) = (forecast.failure(), forecast.addon) else { continue };
        if error.kind == ErrorKind::Failed {
            return Err(error.clone());
        }
        let remedy = error.hint.clone().unwrap_or_else(|| {
            format!(
                "correct that field in the cluster or in the spec's `{}`; `mode: handsOff` there, or `disabled: true` for it in kubeadm-config, leaves it alone",
                addon.spec_key
            )
        });
        findings.push(Finding::new(format!("{}: {}", addon.title, error.message), remedy));
    }
    Ok(findings)
}

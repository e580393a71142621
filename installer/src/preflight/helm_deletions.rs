//! Helm deletes what a chart no longer has. That must not be a CRD, a namespace or a volume.

use sealift_manifests::{Error, Result};

use super::{ClusterSubject, Finding};

const REMEDY: &str = "to keep it, give it the annotation helm.sh/resource-policy=keep";

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for addon in subject.addons()? {
        for id in addon.deleted_by_helm.iter().filter(|id| id.holds_data()) {
            let message = format!("Helm would delete {id}, with all that it holds");
            findings.push(Finding::of_addon(addon, Error::refused(message).hint(REMEDY)));
        }
    }
    Ok(findings)
}

//! A chart no longer has a CRD, a namespace or a volume. sealift never lets Helm delete one, but it
//! would be left with nothing that manages it.

use sealift_engine::finding::Finding;
use sealift_manifests::{Error, Result};

use super::ClusterSubject;

const REMEDY: &str = "set the chart's values to keep making it; or give it the annotation helm.sh/resource-policy=keep, as skipping the check does";

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for addon in subject.addons()? {
        for id in &addon.dropped_with_data {
            let message = format!("the new chart lacks {id}, which may hold data");
            findings.push(addon.finding(Error::refused(message).hint(REMEDY)));
        }
    }
    Ok(findings)
}

//! The API server takes an addon's objects, and Helm its chart, in a dry run.

use sealift_engine::finding::Finding;
use sealift_manifests::{Error, Result};

use super::ClusterSubject;

const REMEDY: &str = "give the cluster what it lacks, or mend the addon in the spec; skip the check if the addon's own pods will bring it";

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let refused = subject.addons()?.iter().filter(|addon| !addon.refusals.is_empty());
    let findings =
        refused.map(|addon| addon.finding(Error::refused(addon.refusals.join("\n")).hint(REMEDY)));
    Ok(findings.collect())
}

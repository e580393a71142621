//! The packages that are about to be replaced are at hand, in the bundle or from an earlier one.

use sealift_engine::finding::Finding;
use sealift_manifests::{Result, Version};
use sealift_this_node::packages::saved::SavedPackage;

use super::NodeSubject;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let Some(packaging) = subject.packaging()?.filter(|_| subject.has_hop()) else {
        return Ok(Vec::new());
    };
    let lacking = SavedPackage::all(&subject.job.node)?.into_iter().filter(|saved| {
        packaging.upgrades(saved.binary)
            && saved.digest.is_none()
            && packaging.set.package(saved.binary.name(), &saved.version).is_none()
    });
    let findings = lacking.map(|saved| {
        let (binary, version) = (saved.binary, &saved.version);
        let from = Version::from_reported(version).map_or(version.clone(), |from| from.to_string());
        Finding::new(
            format!(
                "the bundle lacks the installed {binary} {version}: a rollback would put its binary back, but the package database would go on naming the new version"
            ),
            format!(
                "build with an inventory or with `kubernetes.from: {from}`; or copy that package to {}",
                saved.path().display()
            ),
        )
    });
    Ok(findings.collect())
}

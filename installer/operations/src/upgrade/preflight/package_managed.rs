//! No binary is replaced behind the back of the package that it belongs to.

use sealift_engine::finding::Finding;
use sealift_manifests::Result;
use sealift_this_node::packages::system::System;

use super::NodeSubject;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    if !subject.has_hop() {
        return Ok(Vec::new());
    }
    let (system, packaging) = (System::observe(&subject.job.node)?, subject.packaging()?);
    let in_place = (system.owners.iter())
        .filter(|(binary, _)| !packaging.is_some_and(|packaging| packaging.upgrades(**binary)));
    let findings = in_place.map(|(binary, owner)| {
        let (path, format, package) = (owner.path.display(), owner.format, &owner.package);
        let accept = format!("hold {package}, then accept this with --skip-check package-managed");
        let (lack, remedy) = if system.has_own_package(*binary) {
            let os = &system.os;
            (format!("no Kubernetes packages for {os}"), format!("add {os} to `packages.systems` in the spec; or {accept}"))
        } else {
            ("no such package".to_owned(), accept)
        };
        Finding::new(
            format!(
                "{path} belongs to the {format} package {package}, and the bundle has {lack}: once the file is replaced, the package database names the wrong version, and a reinstall brings the old one back"
            ),
            remedy,
        )
    });
    Ok(findings.collect())
}

//! No package to be upgraded has an edited file that its manager would overwrite without a word.

use std::collections::BTreeSet;

use sealift_engine::finding::Finding;
use sealift_manifests::Result;
use sealift_this_node::packages::own_files::CNI_PLUGINS;

use super::NodeSubject;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let Some(packaging) = subject.packaging()? else { return Ok(Vec::new()) };
    let changes = subject.transactions()?.iter().flat_map(|(_, changes)| changes.iter().flatten());
    let replaced: BTreeSet<_> =
        changes.filter(|change| change.from.is_some()).map(|change| change.name.clone()).collect();
    if replaced.is_empty() {
        return Ok(Vec::new());
    }
    let node = &subject.job.node;
    let mut edited = packaging.manager.edited(&node.host, &Vec::from_iter(replaced))?;
    edited.retain(|file| {
        !file.is_config
            && !file.path.starts_with(CNI_PLUGINS)
            && !node.binaries.values().any(|binary| *binary == file.path)
    });
    let findings = edited.iter().map(|file| {
        Finding::new(
            format!("{} has been edited, and its package will overwrite it", file.path.display()),
            "move the edit out of it: for a unit, into a drop-in under /etc/systemd/system",
        )
    });
    Ok(findings.collect())
}

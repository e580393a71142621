//! Each of the spec's files can be written, and takes the place of no package's program.

use sealift_engine::finding::Finding;
use sealift_manifests::Result;
use sealift_this_node::packages::system;

use super::NodeSubject;
use crate::upgrade::steps::extras;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let (node, mut findings) = (&subject.job.node, Vec::new());
    let host = &node.host;
    for (_, path) in
        extras::pending_files(subject.job)?.into_iter().filter(|_| subject.installs_extras())
    {
        let cause = if host.path(&path).is_dir() {
            "is a directory".to_owned()
        } else if let Some(file) = path.ancestors().skip(1).find(|up| host.path(up).is_file()) {
            format!("lies below the file {}", file.display())
        } else if node.binaries.values().any(|binary| *binary == path) {
            "is one of the Kubernetes binaries".to_owned()
        } else if host.exists(&path)
            && !path.starts_with("/etc")
            && let Some((_, package)) = system::owner(host, &path)?
        {
            format!("belongs to the package {package}, whose next upgrade would undo it")
        } else {
            continue;
        };
        findings.push(Finding::new(
            format!("the destination {} {cause}", path.display()),
            "give the file another `destination` in the spec, or `unlessPackaged: true` if a package has it; or clear that place",
        ));
    }
    Ok(findings)
}

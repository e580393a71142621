//! No Helm release is in an addon's way: one that is pending, one of its name in another namespace, or
//! one that owns its objects.

use sealift_engine::finding::Finding;
use sealift_manifests::Result;

use super::ClusterSubject;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let addons = subject.addons()?.iter();
    Ok(addons.filter_map(|addon| Some(addon.finding(addon.release.clone()?))).collect())
}

//! The cluster has every value that an addon asks for with `${sealift.NAME}`.

use sealift_engine::finding::Finding;
use sealift_manifests::Result;

use super::ClusterSubject;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let addons = subject.addons()?.iter();
    Ok(addons.filter_map(|addon| Some(addon.finding(addon.lacking.clone()?))).collect())
}

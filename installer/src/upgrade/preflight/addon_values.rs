//! The cluster has every value that an addon asks for with `${sealift.NAME}`.

use sealift_manifests::Result;

use super::ClusterSubject;
use crate::finding::Finding;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let addons = subject.addons()?.iter();
    Ok(addons.filter_map(|addon| Some(addon.finding(addon.lacking.clone()?))).collect())
}

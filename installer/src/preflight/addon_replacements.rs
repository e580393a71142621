//! No object of an addon must be deleted and made anew, apart from Jobs. Skipping this check allows it.

use sealift_manifests::{Error, Result};

use super::{ClusterSubject, Finding};

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for addon in subject.addons()? {
        for (id, refusal) in addon.immutable.iter().filter(|(id, _)| !id.is_job()) {
            let remedy = match id.holds_data() {
                true => {
                    "patch the addon to keep that field; sealift never deletes an object of this kind"
                }
                false => {
                    "patch the addon to keep that field; or skip the check, and the object is deleted, with its pods, and made anew"
                }
            };
            let message = format!("{id} cannot be changed in place: {refusal}");
            findings.push(Finding::of_addon(addon, Error::refused(message).hint(remedy)));
        }
    }
    Ok(findings)
}

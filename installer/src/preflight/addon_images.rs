//! An addon's pods will use the staged images, or can reach their registry.

use std::collections::BTreeSet;

use sealift_manifests::{Error, ImageRef, Result};
use serde_json::Value;

use super::{ClusterSubject, Finding, pod_images};

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut pulled = Vec::new();
    for addon in subject.addons()? {
        let images = addon
            .containers
            .iter()
            .filter_map(|(id, container)| Some((id, always_pulled(container)?)));
        pulled
            .extend(BTreeSet::from_iter(images).into_iter().map(|(id, image)| (addon, id, image)));
    }
    let reachable =
        pod_images::reachable(subject, pulled.iter().map(|(.., image)| image.registry()))?;
    let unmet = pulled.iter().filter(|(.., image)| !reachable.contains(image.registry()));
    let findings = unmet.map(|(addon, id, image)| {
        let message = format!("{id} has imagePullPolicy Always for {image}, and {} does not answer", image.registry());
        let remedy = "patch the addon to set imagePullPolicy to IfNotPresent, or serve the bundle as a mirror of that registry";
        Finding::of_addon(addon, Error::refused(message).hint(remedy)).transient()
    });
    Ok(findings.collect())
}

/// `Always` is also the default, for the tag `latest`.
fn always_pulled(container: &Value) -> Option<ImageRef> {
    let image: ImageRef = container["image"].as_str()?.parse().ok()?;
    let is_always = match container["imagePullPolicy"].as_str() {
        None | Some("") => image.tag() == Some("latest"),
        Some(policy) => policy == "Always",
    };
    is_always.then_some(image)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_policy_is_always_by_choice_or_by_default() {
        let is_pulled = |image, policy: Option<&str>| {
            always_pulled(&json!({"image": image, "imagePullPolicy": policy})).is_some()
        };
        assert!(is_pulled("web:1", Some("Always")) && is_pulled("web", None));
        assert!(!is_pulled("web:1", None) && !is_pulled("web:latest", Some("IfNotPresent")));
    }
}

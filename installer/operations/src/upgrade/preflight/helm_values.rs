//! The builder never saw the values that the user has set on a release. Those, such as an old
//! `image.tag`, must not make the chart run an image that the bundle lacks.

use std::collections::BTreeSet;

use sealift_engine::finding::Finding;
use sealift_manifests::{Error, ImageRef, Result, text};

use super::ClusterSubject;
use crate::addons::Forecast;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let carried =
        subject.job.bundle.manifest().extra_images.iter().map(ImageRef::lookup_name).collect();
    Ok(subject.addons()?.iter().filter_map(|addon| judge(addon, &carried)).collect())
}

fn judge(addon: &Forecast, carried: &BTreeSet<ImageRef>) -> Option<Finding> {
    let images = addon.containers.iter().filter_map(|(_, it)| it["image"].as_str()?.parse().ok());
    let lacking = BTreeSet::from_iter(
        images.filter(|image: &ImageRef| !carried.contains(&image.lookup_name())),
    );
    (!addon.kept_values.is_empty() && !lacking.is_empty()).then(|| {
        let (kept, lacking) = (text::list(&addon.kept_values), text::list(lacking));
        let message = format!(
            "with the release's own values ({kept}) it runs {lacking}, which the bundle lacks"
        );
        let remedy = format!(
            "put those values into the spec, or drop them with --reset-values {}",
            addon.diff.name
        );
        addon.finding(Error::refused(message).hint(remedy))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::support::testing::only, *};
    use crate::addons::object::Id;

    #[test]
    fn kept_values_may_bring_only_images_that_are_carried() {
        let containers = vec![(Id::of(&json!({})), json!({"image": "r.example/web:1"}))];
        let mut addon = Forecast { containers, ..Forecast::default() };
        assert_eq!(judge(&addon, &BTreeSet::new()), None);
        addon.kept_values = vec!["image.tag".into()];
        only(judge(&addon, &BTreeSet::new()), "(image.tag) it runs r.example/web:1");
        assert_eq!(judge(&addon, &["r.example/web:1".parse().unwrap()].into()), None);
    }
}

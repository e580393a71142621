//! The pods that an addon's operator makes. Guards against an operator that starts, and then asks
//! for an image that nobody has.

use std::collections::{BTreeMap, BTreeSet};

use sealift_host::json::{items, text};
use sealift_kube::lineage::Lineages;
use sealift_kube::objects::Meta;
use sealift_manifests::operator::{Lineage, Reach};
use sealift_manifests::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::api::Api;
use super::readiness;

/// Workloads with a pod that is not ready, each with the image that it cannot get, if that is why.
pub type Troubles = BTreeSet<(Lineage, Option<String>)>;

/// The pods to wait for.
pub struct Made {
    pub reach: Reach,
    /// From before the addon changed.
    pub excused: Troubles,
}

/// One of them that is not ready.
pub struct Late {
    pub pod: Value,
    pub lineage: Lineage,
    /// The container that is to blame is not in the workload's template.
    is_injected: bool,
}

/// Every pod that is not ready, and not on one of the nodes that are `away`.
fn late(api: &Api, away: &BTreeSet<String>) -> Result<Vec<Late>> {
    let (mut lineages, mut late) = (Lineages::new(&api.client), Vec::new());
    for mut pod in api.client.live_pods::<Value>()? {
        let trouble =
            readiness::trouble(&pod).filter(|_| !away.contains(text(&pod, "/spec/nodeName")));
        let Some((_, container)) = trouble else { continue };
        let metadata =
            Meta::deserialize(&pod["metadata"]).map_err(|it| Error::failed(it.to_string()))?;
        let (lineage, template) = lineages.of(&metadata)?;
        let is_injected =
            template.zip(container).is_some_and(|(names, it)| !names.contains(text(it, "/name")));
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        late.push(Late { pod, lineage, is_injected });
    }
    Ok(late)
}

/// What to excuse, if an addon were changed now. A pod may not have asked for its images yet.
pub fn troubles(api: &Api) -> Result<Troubles> {
    let mut troubles = Troubles::new();
    for late in late(api, &BTreeSet::new())? {
        let containers =
            ["/spec/initContainers", "/spec/containers"].map(|it| items(&late.pod, it));
        let images = containers.into_iter().flatten().map(|it| Some(text(it, "/image").into()));
        troubles.extend(images.map(|image| (late.lineage.clone(), image)).chain([late.trouble()]));
    }
    Ok(troubles)
}

impl Made {
    /// One pod for each trouble.
    pub fn late(&self, api: &Api, away: &BTreeSet<String>) -> Result<Vec<Late>> {
        let counts = |it: &Late| match it.missing_image() {
            Some(_) => {
                self.reach.has_made(&it.lineage) || self.reach.adds_containers && it.is_injected
            }
            // Some operators start such pods all day.
            None if it.pod["spec"]["restartPolicy"] != "Always" => false,
            None => self.reach.has_made(&it.lineage),
        };
        let made = late(api, away)?.into_iter().filter(counts).map(|it| (it.trouble(), it));
        Ok(BTreeMap::from_iter(made.filter(|it| !self.excused.contains(&it.0)))
            .into_values()
            .collect())
    }
}

impl Late {
    fn trouble(&self) -> (Lineage, Option<String>) {
        (self.lineage.clone(), self.missing_image().map(Into::into))
    }

    /// The image that its node has failed to get.
    pub fn missing_image(&self) -> Option<&str> {
        let container = readiness::trouble(&self.pod)?.1?;
        readiness::lacks_its_image(container).then(|| text(container, "/image"))
    }

    /// Otherwise it may only be slow, and going back could take a database down a version halfway.
    pub fn is_broken(&self) -> bool {
        let container = readiness::trouble(&self.pod).and_then(|it| it.1);
        self.missing_image().is_some() || container.is_some_and(readiness::crashes)
    }

    pub fn objection(&self) -> String {
        match self.missing_image() {
            Some(image) => {
                format!("{} needs the image {image}, which cannot be pulled", self.lineage)
            }
            None => {
                format!("{}: {}", self.lineage, readiness::trouble(&self.pod).unwrap_or_default().0)
            }
        }
    }
}

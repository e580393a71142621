//! Which addon images stay pinned on this node. A worker cannot see which version of an addon runs, so
//! it keeps those that the cluster may go back to.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::{ImageRef, Manifest, Result, Version};
use serde::{Deserialize, Serialize};

use crate::{host::Host, record};

const PATH: &str = "/var/lib/sealift/addon-images.json";
const FORMAT: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Pins {
    format: u32,
    /// By name, oldest first. An addon that a bundle does not mention is still installed.
    addons: BTreeMap<String, Vec<Generation>>,
}

/// What one bundle had for one addon.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Generation {
    target: Version,
    /// As the node names them.
    images: BTreeSet<ImageRef>,
}

/// Notes the bundle's addon images, and returns all that must stay. `supplied` leads from names on the
/// node to names in the bundle.
pub fn keep(
    host: &Host,
    manifest: &Manifest,
    supplied: &BTreeMap<ImageRef, ImageRef>,
) -> Result<BTreeSet<ImageRef>> {
    let before: Pins = record::read(host, PATH, FORMAT)?.unwrap_or_default();
    let mut by_name: BTreeMap<&String, BTreeSet<ImageRef>> = BTreeMap::new();
    for addon in &manifest.addons {
        let names = supplied.iter().filter(|(_, source)| addon.images.contains(source));
        by_name.entry(&addon.name).or_default().extend(names.map(|(name, _)| name.clone()));
    }
    let mut pins = Pins { format: FORMAT, ..before.clone() };
    for (name, images) in by_name {
        add(
            pins.addons.entry(name.clone()).or_default(),
            Generation { target: manifest.target(), images },
        );
    }
    if pins.addons != before.addons {
        record::write(host, PATH, &pins)?;
    }
    Ok(pins.addons.into_values().flatten().flat_map(|generation| generation.images).collect())
}

/// Keeps the one before, for a version that fails, and the last one from before the latest hop, for
/// a restore of etcd.
fn add(generations: &mut Vec<Generation>, new: Generation) {
    generations.retain(|old| *old != new);
    let before_the_hop = generations.iter().rposition(|old| old.target < new.target);
    let mut positions = 0..generations.len();
    let previous = positions.end.checked_sub(1);
    generations.retain(|_| [previous, before_the_hop].contains(&positions.next()));
    generations.push(new);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_previous_version_stays_and_the_one_that_a_restore_would_bring_back() {
        let mut generations = Vec::new();
        let mut after = |minor, tag: u32| {
            let images = [format!("example.com/web:{tag}").parse().unwrap()].into();
            add(&mut generations, Generation { target: Version::new(1, minor, 0), images });
            String::from_iter(
                generations.iter().flat_map(|it| &it.images).filter_map(ImageRef::tag),
            )
        };
        let kept = [(33, 1), (33, 2), (33, 2), (33, 3), (34, 4), (34, 5), (34, 6), (35, 7)];
        assert_eq!(
            kept.map(|(minor, tag)| after(minor, tag)),
            ["1", "12", "12", "23", "34", "345", "356", "67"]
        );
    }
}

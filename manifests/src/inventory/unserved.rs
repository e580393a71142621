//! Whether a bundle would serve the cluster of an inventory.

use std::collections::BTreeSet;

use super::{Inventory, NodeGroup};
use crate::component::Component;
use crate::packages::NodeSystem;
use crate::version::{MAX_KUBELET_LAG, OLDEST_SUPPORTED};
use crate::{ImageRef, Manifest, Platform, Result, Version, kubeadm, systems, text};

impl Inventory {
    /// Each way in which the bundle would not serve this cluster, with its remedy.
    pub fn unserved_by(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let mut found = self.unserved_versions(manifest);
        found.extend(self.unserved_id(manifest));
        let is_served =
            |name: &str| name.parse().is_ok_and(|known| manifest.installers.contains_key(&known));
        let platforms: BTreeSet<_> = self.nodes.iter().map(|group| &group.platform).collect();
        found.extend(
            platforms
                .into_iter()
                .filter(|name| !is_served(name) && !crate::platform::is_windows(name))
                .map(|name| match name.parse::<Platform>() {
                    Ok(_) => format!("it has nodes of {name}: add that to `platforms`"),
                    Err(_) => format!("it has nodes of {name}, which sealift cannot upgrade"),
                }),
        );

        // The rest is what an upgrade would ask for.
        let Some(target) = manifest.target() else { return Ok(found) };
        let least = manifest
            .hops
            .last()
            .and_then(|hop| hop.gates.containerd)
            .filter(|_| !manifest.has_containerd());
        let containerd = |group: &NodeGroup| {
            Version::from_reported(group.container_runtime.strip_prefix("containerd://")?)
        };
        if let Some((old, least)) = self
            .nodes
            .iter()
            .filter_map(containerd)
            .min()
            .zip(least)
            .filter(|(old, least)| old < least)
        {
            found.push(format!(
                "it has containerd {old}, and {target} needs {least} or later: add one to `runtime` or `packages.extra`"
            ));
        }

        found.extend(self.unserved_images(manifest)?);
        Ok(found)
    }

    pub fn unserved_id(&self, manifest: &Manifest) -> Option<String> {
        let id = self.cluster_id.filter(|id| !manifest.terms.allows(&[*id]))?;
        Some(format!("its ID is {id}: add that to `clusters`"))
    }

    /// Each image that an upgrade would ask for in vain.
    pub fn unserved_images(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let (mut names, mut found) = (manifest.extra_images.clone(), Vec::new());
        let mut overridden = BTreeSet::new();
        for hop in manifest.hops.iter().filter(|hop| hop.version >= self.floor()) {
            for component in Component::ALL.into_iter().filter(|part| self.kubeadm.runs(*part)) {
                let name = self.kubeadm.image(hop, component)?;
                match kubeadm::source_of(manifest, hop, component, &name) {
                    Some(_) => names.insert(name),
                    None => overridden.insert(name),
                };
            }
        }
        found.extend(overridden.iter().map(|name| {
            format!("its imageTag asks for {name}: add that, or upstream's image with that tag, to `images`")
        }));

        // A node gets each image under its tag and under its digest.
        let by_digest =
            manifest.extra_images.iter().map(|name| name.at_digest(manifest.images[name].digest));
        let staged: BTreeSet<_> =
            names.iter().filter_map(ImageRef::tagged).chain(by_digest).collect();
        let sandbox =
            self.sandbox_image.iter().map(|image| ("the runtime's sandbox image is", image));
        let addons = self.addon_images.iter().map(|image| ("an addon runs", image));
        let missing =
            sandbox.chain(addons).filter(|(_, image)| !staged.contains(&image.lookup_name()));
        found.extend(missing.map(|(what, image)| format!("{what} {image}: add that to `images`")));
        Ok(found)
    }

    /// Each system whose nodes have Kubernetes packages that the bundle would not upgrade.
    /// `otherwise` is the second remedy.
    pub fn unserved_systems(&self, manifest: &Manifest, otherwise: &str) -> BTreeSet<String> {
        let unserved = self.systems.iter().filter(|node| node.managed).filter_map(|node| {
            let NodeSystem { os, platform, .. } = node;
            let remedy = match (node.set_among(&manifest.packages), systems::name_of(os)) {
                (Some(_), _) => return None,
                (None, Some(name)) => format!("add {name} to `packages.systems`"),
                (None, None) => {
                    "add that system, with its repositories, to `packages.systems`".to_owned()
                }
            };
            Some(format!(
                "it has nodes of {os} on {platform} whose Kubernetes comes from packages: {remedy}; \
                 or {otherwise}"
            ))
        });
        unserved.collect()
    }

    fn unserved_versions(&self, manifest: &Manifest) -> Vec<String> {
        let floor = self.floor();
        if !manifest.supports(floor) {
            return vec![format!("it is at {floor}, which an addon's `kubernetes` leaves out")];
        }
        let target = manifest.target().unwrap_or(floor);
        let kubelets = || self.nodes.iter().map(|group| group.kubelet);
        let newest = kubelets().chain(self.control_plane.iter().copied()).fold(floor, Version::max);
        if newest > target && !manifest.hops.is_empty() {
            return vec![format!(
                "it has {newest}, so {target} would be a downgrade: raise `kubernetes.to`"
            )];
        }
        if floor.series() < OLDEST_SUPPORTED {
            return vec![format!(
                "it is at {floor}, and sealift upgrades clusters from {OLDEST_SUPPORTED} on: take it there with kubeadm first"
            )];
        }
        let next =
            manifest.hops.iter().map(|hop| hop.version).find(|hop| *hop > floor).unwrap_or(target);
        let mut found = Vec::new();
        if !floor.can_hop_to(next) {
            found.push(format!(
                "it is at {floor}, and the first hop is {next}: set `kubernetes.from: {floor}`"
            ));
        } else if let Some(from) = manifest.from.filter(|from| !from.is_reached_by(floor)) {
            found.push(format!(
                "it is at {floor}, which is older than {from}: set `kubernetes.from: {floor}`"
            ));
        } else if let Some(old) =
            kubelets().min().filter(|old| *old < next && !old.kubelet_fits(next))
        {
            found.push(format!(
                "it has kubelets at {old}, more than {MAX_KUBELET_LAG} minors behind the first hop {next}: bring them to {floor} first"
            ));
        }
        if self.control_plane.last().is_some_and(|ahead| *ahead > next) {
            found.push(format!(
                "its control plane is at {}, partly past the first hop {next}: finish that upgrade first",
                text::list(&self.control_plane)
            ));
        }
        found
    }
}

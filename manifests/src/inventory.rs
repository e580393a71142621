//! The inventory: what the builder must know of a cluster.
//!
//! It is carried out of the air gap, so it has no field for a node's name, an address or a secret.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Error, ImageRef, Manifest, Platform, Result, Version,
    document::Document,
    kubeadm::{self, ClusterConfiguration},
    manifest::Component,
    packages::NodeSystem,
    systems, text,
    version::MAX_KUBELET_LAG,
};

/// The size over which a file is not taken for an inventory.
pub const MAX_SIZE: u64 = 16 << 20;

const HEADER: &str = "\
# Written by `sealift-node inventory`, for `sealift init --inventory`.
# It holds versions and the names of images: no node's name or address, and no secret.
";

/// One cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Inventory {
    pub api_version: ApiVersion,
    pub kind: Kind,
    /// What a spec's `clusters` knows it by: the digest of its CA's public key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<crate::Digest>,
    /// Each version among the control plane's components. There are several in mid-upgrade.
    pub control_plane: BTreeSet<Version>,
    /// The oldest member of a stacked etcd, by its image's tag.
    pub etcd: Option<Version>,
    pub nodes: Vec<NodeGroup>,
    /// Without the endpoints of an external etcd.
    pub kubeadm: ClusterConfiguration,
    /// The runtime's, on the node that wrote this.
    pub sandbox_image: Option<ImageRef>,
    /// Of the cluster's own pods, but for those that kubeadm manages.
    pub addon_images: BTreeSet<ImageRef>,
    /// What the nodes have installed. The counts fall short of `nodes` if not all were asked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub systems: Vec<NodeSystem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ApiVersion {
    #[serde(rename = "sealift.dev/v1")]
    V1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    Inventory,
}

/// Nodes that are alike.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeGroup {
    pub role: Role,
    pub count: usize,
    /// As the Nodes report it, so it may be one that no bundle serves.
    pub platform: String,
    pub os: String,
    pub container_runtime: String,
    pub kubelet: Version,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Inventory {
    /// Parses YAML or JSON. An error names the line.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let inventory: Self = Document::new(bytes)?.parse()?;
        if inventory.control_plane.is_empty() || inventory.nodes.is_empty() {
            return Err(Error::usage("it lists no control plane version, or no node"));
        }
        Ok(inventory)
    }

    /// The version that every control plane has reached.
    pub fn floor(&self) -> Version {
        *self.control_plane.first().expect("a parsed inventory has a control plane")
    }

    /// The nodes' platforms, as far as a bundle can serve them.
    pub fn platforms(&self) -> BTreeSet<Platform> {
        self.nodes.iter().filter_map(|group| group.platform.parse().ok()).collect()
    }

    /// Whether `systems` tells of every node.
    pub fn has_all_systems(&self) -> bool {
        let told = self.systems.iter().map(|system| system.count).fold(0, usize::saturating_add);
        told >= self.nodes.iter().map(|group| group.count).fold(0, usize::saturating_add)
    }

    /// The images that a spec must list for this cluster.
    pub fn images(&self) -> Result<BTreeSet<ImageRef>> {
        let etcd = self.kubeadm.etcd.local.as_ref().map_or("", |local| &local.image_tag);
        let overrides = [
            (Component::Coredns, "coredns/coredns", &*self.kubeadm.dns.image_tag),
            (Component::Etcd, "etcd", etcd),
        ];
        let upstreams = overrides
            .into_iter()
            .filter(|(component, _, tag)| !tag.is_empty() && self.kubeadm.runs(*component))
            .map(|(_, name, tag)| format!("{}/{name}:{tag}", kubeadm::DEFAULT_REPOSITORY).parse());
        upstreams
            .chain(self.sandbox_image.iter().chain(&self.addon_images).cloned().map(Ok))
            .collect()
    }

    /// Each way in which the bundle would not serve this cluster, with its remedy.
    pub fn unserved_by(&self, manifest: &Manifest) -> Result<Vec<String>> {
        let mut found = self.unserved_versions(manifest);
        if let Some(id) = self.cluster_id.filter(|id| !manifest.terms.allows(&[*id])) {
            found.push(format!("its ID is {id}: add that to `clusters`"));
        }
        let is_served =
            |name: &str| name.parse().is_ok_and(|known| manifest.installers.contains_key(&known));
        let platforms: BTreeSet<_> = self.nodes.iter().map(|group| &group.platform).collect();
        found.extend(platforms.into_iter().filter(|name| !is_served(name)).map(|name| {
            match name.parse::<Platform>() {
                Ok(_) => format!("it has nodes of {name}: add that to `platforms`"),
                Err(_) => format!("it has nodes of {name}, which sealift cannot upgrade"),
            }
        }));

        let least = manifest.hops.last().and_then(|hop| hop.gates.containerd);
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
                "it has containerd {old}, and {} needs {least} or later: upgrade containerd first",
                manifest.target()
            ));
        }

        let mut names = manifest.extra_images.clone();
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
    pub fn unserved_systems(&self, manifest: &Manifest) -> BTreeSet<String> {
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
                 or set `packages.kubernetes: false` to replace the binaries in place"
            ))
        });
        unserved.collect()
    }

    fn unserved_versions(&self, manifest: &Manifest) -> Vec<String> {
        let (floor, target) = (self.floor(), manifest.target());
        let kubelets = || self.nodes.iter().map(|group| group.kubelet);
        let newest = kubelets().chain(self.control_plane.iter().copied()).fold(floor, Version::max);
        if newest > target {
            return vec![format!(
                "it has {newest}, so {target} would be a downgrade: raise `kubernetes.to`"
            )];
        }
        let next =
            manifest.hops.iter().map(|hop| hop.version).find(|hop| *hop > floor).unwrap_or(target);
        let mut found = Vec::new();
        if !floor.can_hop_to(next) {
            found.push(format!(
                "it is at {floor}, and the first hop is {next}: set `kubernetes.from: {floor}`"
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

/// The file, in YAML.
impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{HEADER}{}", serde_saphyr::to_string(self).map_err(|_| fmt::Error)?)
    }
}

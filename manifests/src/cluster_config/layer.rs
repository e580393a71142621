//! One layer of settings, and how a higher one lies over a lower one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{is_default, or_default};
use crate::component::Component;

/// Any YAML mapping.
pub type Fields = Map<String, Value>;

/// Each static pod, with its key in a layer.
pub const SECTIONS: [(Component, &str); 4] = [
    (Component::Etcd, "etcd"),
    (Component::KubeApiserver, "apiServer"),
    (Component::KubeControllerManager, "controllerManager"),
    (Component::KubeScheduler, "scheduler"),
];

/// A struct with a layer's keys between its own. serde's `flatten` would let unknown keys pass.
macro_rules! with_settings {
    ($(#[$doc:meta])* pub struct $name:ident { $($own:tt)* } $(then { $($later:tt)* })?) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", default, deny_unknown_fields)]
        pub struct $name {
            $($own)*
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            pub api_server: PodSettings,
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            pub controller_manager: PodSettings,
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            pub scheduler: PodSettings,
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            pub etcd: PodSettings,
            /// Fields of the KubeletConfiguration. Mappings merge, and null takes a field out.
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            #[schemars(schema_with = "crate::cluster_config::layer::any_mapping")]
            pub kubelet: Fields,
            /// kubeadm patches of the KubeletConfiguration, applied before `kubelet`.
            #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
            pub kubelet_patches: Vec<Patch>,
            $($($later)*)?
        }

        impl $name {
            /// Its settings alone.
            pub fn layer(&self) -> Layer {
                Layer {
                    api_server: self.api_server.clone(),
                    controller_manager: self.controller_manager.clone(),
                    scheduler: self.scheduler.clone(),
                    etcd: self.etcd.clone(),
                    kubelet: self.kubelet.clone(),
                    kubelet_patches: self.kubelet_patches.clone(),
                }
            }

            /// Lays `upper` over its settings.
            pub fn add(&mut self, upper: Layer) {
                self.api_server.add(upper.api_server);
                self.controller_manager.add(upper.controller_manager);
                self.scheduler.add(upper.scheduler);
                self.etcd.add(upper.etcd);
                $crate::yaml::merge(&mut self.kubelet, upper.kubelet);
                self.kubelet_patches.extend(upper.kubelet_patches);
            }
        }
    };
}
pub(super) use with_settings;

with_settings! {
    /// Settings for the static pods and the kubelet.
    pub struct Layer {}
}

/// Settings for one static pod. Volumes are applied first, then patches, then flags.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PodSettings {
    /// By name, without dashes. Each replaces kubeadm's. A list repeats the flag, and null removes it.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    #[schemars(schema_with = "any_mapping")]
    pub flags: Fields,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub volumes: Vec<Volume>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub patches: Vec<Patch>,
}

/// A file or directory of the node, mounted into the component's container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Volume {
    pub name: String,
    pub host_path: String,
    /// By default the same as `hostPath`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount_path: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// The `type` of a hostPath volume, such as `File` or `DirectoryOrCreate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_type: Option<String>,
}

/// What a file in kubeadm's `--patches` holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    #[serde(rename = "type", default, skip_serializing_if = "is_default")]
    pub kind: PatchType,
    #[schemars(schema_with = "anything")]
    pub patch: Value,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    #[default]
    Strategic,
    Merge,
    Json,
}

impl PatchType {
    pub const ALL: [Self; 3] = [Self::Strategic, Self::Merge, Self::Json];

    /// As in the name of a patch file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Strategic => "strategic",
            Self::Merge => "merge",
            Self::Json => "json",
        }
    }
}

pub(super) fn any_mapping(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn anything(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

/// The text of each time that a flag is given.
pub fn flag_values(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(flag_values).collect(),
        other => vec![other.to_string()],
    }
}

impl Volume {
    pub fn mount_path(&self) -> &str {
        self.mount_path.as_ref().unwrap_or(&self.host_path)
    }
}

impl PodSettings {
    pub(super) fn add(&mut self, upper: Self) {
        self.flags.extend(upper.flags);
        self.volumes.retain(|lower| upper.volumes.iter().all(|upper| upper.name != lower.name));
        self.volumes.extend(upper.volumes);
        self.patches.extend(upper.patches);
    }
}

impl Layer {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// In the order of [`SECTIONS`].
    pub fn pods(&self) -> impl Iterator<Item = (Component, &'static str, &PodSettings)> {
        let pods = [&self.etcd, &self.api_server, &self.controller_manager, &self.scheduler];
        SECTIONS.into_iter().zip(pods).map(|((component, key), pod)| (component, key, pod))
    }

    /// `component` is one of [`SECTIONS`].
    pub fn pod_mut(&mut self, component: Component) -> &mut PodSettings {
        match component {
            Component::Etcd => &mut self.etcd,
            Component::KubeApiserver => &mut self.api_server,
            Component::KubeControllerManager => &mut self.controller_manager,
            Component::KubeScheduler => &mut self.scheduler,
            _ => unreachable!("{component} is no static pod"),
        }
    }

    /// The static pods' part, and the kubelet's.
    pub fn split(mut self) -> (Self, Self) {
        let kubelet = std::mem::take(&mut self.kubelet);
        let kubelet_patches = std::mem::take(&mut self.kubelet_patches);
        (self, Self { kubelet, kubelet_patches, ..Self::default() })
    }
}

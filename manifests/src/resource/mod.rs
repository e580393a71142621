//! The custom resources that the agent acts on. A field's comment is its text in `kubectl explain`.

pub mod crd;
mod spec;
mod status;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
pub use spec::{Controls, Count, Day, Drain, RenewalSpec, RolloutSpec, UpgradeSpec, Window, Work};
pub use status::{BundleId, Condition, Finding, NodeState, NodeStatus, Phase, Status};

use crate::{Digest, Error, Result};

pub const GROUP: &str = "sealift.dev";
pub const VERSION: &str = "v1";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Upgrade,
    ConfigRollout,
    CertificateRenewal,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Upgrade, Self::ConfigRollout, Self::CertificateRenewal];

    pub fn singular(self) -> String {
        self.to_string().to_lowercase()
    }

    pub fn plural(self) -> String {
        self.singular() + "s"
    }

    /// Its collection in the API. No kind has a namespace.
    pub fn path(self) -> String {
        format!("/apis/{GROUP}/{VERSION}/{}", self.plural())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One resource. Its spec is parsed apart, so that a wrong one can be told so in its status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub api_version: String,
    pub kind: Kind,
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Map<String, Value>,
    #[serde(default)]
    pub status: Status,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: u64,
    pub creation_timestamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
}

impl Resource {
    /// `upgrade/NAME`, as kubectl takes it.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind.singular(), self.metadata.name)
    }

    pub fn controls(&self) -> Result<Controls> {
        parse(self.fields(|key| Controls::KEYS.contains(&key)))
    }

    pub fn work(&self) -> Result<Work> {
        let fields = self.fields(|key| !Controls::KEYS.contains(&key));
        match self.kind {
            Kind::Upgrade => parse(fields).map(|spec| Work::Upgrade(Box::new(spec))),
            Kind::ConfigRollout => {
                let spec: RolloutSpec = parse(fields)?;
                let config = spec.config.checked().map_err(|error| error.about("spec.config"))?;
                Ok(Work::Rollout(Box::new(RolloutSpec { config, ..spec })))
            }
            Kind::CertificateRenewal => parse(fields).map(Work::Renewal),
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.spec.get("dryRun") == Some(&Value::Bool(true))
    }

    /// Stands for all of the spec but the pause and the window, which may change during a run.
    pub fn spec_digest(&self) -> String {
        let mut fields = self.fields(|key| !["paused", "window"].contains(&key));
        fields.sort_all_objects();
        Digest::of(fields.to_string()).to_string()
    }

    /// Names the attempt that the status is about.
    pub fn attempt(&self) -> Digest {
        let Status { attempt, spec_digest, .. } = &self.status;
        Digest::of(format!("{} {attempt} {spec_digest}", self.metadata.uid))
    }

    /// Whether the spec still asks for that attempt.
    pub fn is_current(&self) -> bool {
        self.status.spec_digest == self.spec_digest()
    }

    fn fields(&self, wanted: impl Fn(&str) -> bool) -> Value {
        let fields = self.spec.iter().filter(|(key, _)| wanted(key));
        fields.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

fn parse<T: serde::de::DeserializeOwned>(fields: Value) -> Result<T> {
    serde_json::from_value(fields).map_err(|cause| Error::usage(format!("its spec: {cause}")))
}

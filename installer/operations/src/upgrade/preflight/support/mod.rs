//! What the checks stand on. Nothing here is a check.

pub mod metrics;
pub mod mounts;
pub mod next_manifests;
pub mod registries;
pub mod relay;
pub mod scheduling;
pub mod subject;
#[cfg(test)]
pub(crate) mod testing;
pub mod workloads;

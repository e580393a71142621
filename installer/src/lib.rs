//! The inside of `sealift-node`: observe, plan, apply. See `docs/architecture.md`.
//!
//! The modules are public for this package's tests. The interface that is kept stable is the
//! command line.
#![doc(hidden)]

pub mod addons;
pub mod admission;
pub mod agent;
pub mod backup;
pub mod bake;
pub mod certs;
pub mod cli;
pub mod cluster;
pub mod commands;
pub mod config;
pub mod engine_options;
pub mod engine_plan;
pub mod finding;
pub mod host;
pub mod images;
pub mod job;
pub mod journal;
mod json;
pub mod kube;
pub mod kubeadm_addons;
mod line_diff;
pub mod manual;
pub mod max_unavailable;
pub mod named_step;
mod net;
pub mod node;
pub mod operation;
pub mod packages;
pub mod protocol;
pub mod record;
pub mod recovery;
pub mod registry;
pub mod remote;
pub mod replaced;
pub mod rollback;
pub mod run;
pub mod store;
pub mod support;
pub mod upgrade;

//! The inside of `sealift-node`: observe, plan, apply. See `docs/architecture.md`.
//!
//! The modules are public for this package's tests. The interface that is kept stable is the
//! command line.
#![doc(hidden)]

pub mod agent;
pub mod cli;
pub mod commands;
pub mod manual;
pub mod support;

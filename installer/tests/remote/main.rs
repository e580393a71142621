//! `--cluster` and `status --report`, through the real command, on nodes that are folders.

mod plan;
mod report;
mod site;
#[allow(dead_code, reason = "other test programs use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod trust;
mod upgrade;

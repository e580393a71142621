//! `--cluster` and `status --report`, through the real command, on nodes that are directories.

#[allow(dead_code, reason = "other test programs use the rest")]
#[path = "../support/file_server.rs"]
mod file_server;
mod plan;
mod report;
mod site;
#[path = "../support/mod.rs"]
mod support;
mod trust;
mod upgrade;

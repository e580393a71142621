//! The real `sealift-node` command, on a worker that is a folder.

mod bad_bundles;
mod reports;
#[path = "../support/mod.rs"]
mod support;
mod trust;
mod unfit;
mod worker;

//! Certificates on a node that is a directory: all that needs no running component.

mod cuts;
mod import;
mod renewal;
mod rollback;
mod rotation;
mod site;
#[allow(dead_code)]
#[path = "../support/mod.rs"]
mod support;

//! The `sealift` command, run against a stand-in for upstream on loopback.

mod access;
mod build;
mod faults;
mod images;
mod installer;
mod inventory;
mod lock;
mod spec;
mod start;
mod support;

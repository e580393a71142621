//! One module for each kind of source.

pub mod addons;
pub mod files;
pub mod images;
pub mod kubernetes;
pub mod packages;
pub mod provenance;

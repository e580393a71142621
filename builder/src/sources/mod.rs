//! One module for each kind of source.

pub mod images;
pub mod kubernetes;

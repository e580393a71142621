//! A bundle on bad or small media: parts, recovery data and repair. See `docs/media.md`.
//!
//! Nothing here is signed. It decides only where bytes are read from, and what is said of a
//! bundle that was refused: whatever it yields is verified as any bundle is.

mod damage;
mod geometry;
mod index;
mod merge;
mod names;
mod parity;
mod plain;
mod repair;
mod same_build;
mod shape;
mod staging;
mod survey;
mod target;
#[cfg(test)]
mod tests;
mod volume;
mod write;

pub(crate) use damage::{check_recovery, explain};
pub(crate) use index::fit;
pub use names::{absolute, exists, files};
pub(crate) use names::{list, stem};
pub use plain::Plain;
pub use repair::{Repaired, repair};
pub use shape::{Parity, PartSize, Shape, Written};
pub use staging::resume;
pub use target::Target;
pub(crate) use volume::Volume;
pub(crate) use write::{shape_of, write};

/// The member that follows the manifest in a bundle that is split or has parity.
pub(crate) const INDEX: &str = "recovery/index";
/// The last member of such a bundle.
pub(crate) const DATA: &str = "recovery/data";

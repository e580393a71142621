//! The Kubernetes API, reached through kubectl: it reads kubeconfigs and resolves names exactly as
//! the node's own programs do, which a static binary cannot.

mod error;
pub mod for_kubelets;
mod kubectl;
pub mod objects;
mod watch;

pub use error::{ApiError, Reason, Refusal};
pub use kubectl::Kubectl;
pub use watch::NodeWatch;

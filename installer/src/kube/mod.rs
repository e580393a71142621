//! The Kubernetes API, asked directly where the kubeconfig allows, and otherwise through kubectl.

mod direct;
mod error;
pub mod for_kubelets;
mod kubectl;
pub mod objects;
mod watch;

pub use error::{ApiError, Reason, Refusal};
pub use kubectl::Kubectl;
pub use watch::NodeWatch;

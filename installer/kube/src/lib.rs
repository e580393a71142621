//! The Kubernetes API, asked directly where the kubeconfig allows, and otherwise through kubectl.

mod direct;
mod error;
pub mod for_kubelets;
pub mod kubeconfig;
mod kubectl;
pub mod objects;
pub mod system_addons;

pub use error::{ApiError, Reason, Refusal};
pub use kubectl::{Kubectl, url};

//! The plan of an upgrade, made by a pure function. `plan` prints it and `upgrade` runs it.

mod addons;
mod etcd;
mod make;
mod route;
mod state;
mod step;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use etcd::StackedEtcd;
pub use make::make;
use sealift_engine::plan;
use sealift_manifests::Version;
pub use state::{ClusterState, Rollout};
pub use step::Step;

use crate::addons::Turn;

pub type Plan = plan::Plan<Step>;
pub type Phase = plan::Phase<Step>;
pub type Task = plan::Task<Step>;

/// The addons that `plan` applies, in order.
pub fn addon_turns(plan: &Plan) -> Vec<Turn> {
    let (mut turns, mut after_hop) = (Vec::new(), None);
    for (_, step) in plan.steps() {
        match step {
            Step::UpgradeApply(hop) => after_hop = Some(hop),
            Step::Addon(index) => turns.push(Turn { index, after_hop }),
            _ => {}
        }
    }
    turns
}

/// The versions that `plan` takes CoreDNS and kube-proxy to, in order.
pub fn kubeadm_addon_versions(plan: &Plan) -> Vec<Version> {
    let version = |(_, step)| match step {
        Step::KubeadmAddons(version) => Some(version),
        _ => None,
    };
    plan.steps().filter_map(version).collect()
}

pub fn configures(plan: &Plan) -> bool {
    plan.steps().any(|(_, step)| matches!(step, Step::Configure | Step::StoreConfiguration))
}

/// The versions that some node will go to.
pub fn hops(plan: &Plan) -> BTreeSet<Version> {
    let version = |(_, step)| match step {
        Step::Kubelet(version) => Some(version),
        other => other.kubeadm_version(),
    };
    plan.steps().filter_map(version).collect()
}

//! What each step means on this node. Any of them may be cut off at any point and run again.

mod control_plane;
mod etcd_bridge;
pub mod extras;
pub mod finish;
mod hook;
mod kubeadm;
pub mod kubelet;
pub mod kubelet_trial;
pub mod recover;
pub mod snapshot;
pub mod stage;
pub mod stage_images;
pub mod stage_offline;

use sealift_manifests::{Error, Result};

use crate::{
    job::Job,
    journal::Journal,
    kubeadm_addons,
    node::ThisNode,
    plan::{self, Step},
    store,
};

/// Does one step of an upgrade.
pub fn run(job: &Job, step: Step) -> Result<()> {
    // What comes before the first entry changes nothing that an upgrade must finish or undo.
    match step {
        Step::Snapshot(version) | Step::Prepare(version) | Step::KubeadmAddons(version) => {
            store::hop(job.bundle, version)?;
        }
        Step::UpgradeApply(version) | Step::UpgradeNode(version) => {
            kubeadm::get_ready(job, version)?
        }
        Step::Kubelet(version) => kubelet::get_ready(job, version)?,
        _ => {}
    }
    let host = &job.node.host;
    crate::admission::begin(host, job.bundle)?;
    journalled(&job.node, step, || match step {
        Step::Stage => stage::run(job).and_then(|_| {
            let staged = plan::images_mark(job.bundle.manifest());
            Journal::update(host, |journal| journal.progress.addon_images = staged)
        }),
        Step::Extras => extras::run(job),
        Step::Snapshot(version) => snapshot::run(job, version),
        Step::EtcdBridge(version) => etcd_bridge::run(job, version),
        Step::UpgradeApply(version) => kubeadm::run(job, version, kubeadm::Subcommand::Apply),
        Step::UpgradeNode(version) => kubeadm::run(job, version, kubeadm::Subcommand::Node),
        Step::Prepare(version) => kubelet::prepare(job, version)
            .and_then(|()| hook::run(job, &job.options.pre_hook, version)),
        Step::Kubelet(version) => kubelet::swap(job, version)
            .and_then(|()| hook::run(job, &job.options.post_hook, version)),
        Step::KubeadmAddons(version) => kubeadm_addons::update(job, version),
        Step::Addon(index) => crate::addons::apply(job, index),
        Step::Configure | Step::StoreConfiguration => {
            let config =
                job.bundle.manifest().cluster.clone().ok_or_else(|| wrong_command(step))?;
            crate::config::operation::step(&job.node, &config.checked()?, job.options, step)
                .map(drop)
        }
        _ => Err(wrong_command(step)),
    })
}

/// For an order that names a step of another operation, or one that the conductor does itself.
pub fn wrong_command(step: Step) -> Error {
    Error::failed(format!("\"{step}\" is not a step of the command that runs on this node"))
}

/// Does `work` between two entries in the journal.
pub fn journalled(node: &ThisNode, step: Step, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let host = &node.host;
    Journal::update(host, |journal| journal.begin(step, node.is_control_plane, host.system.now()))?;
    let outcome = work();
    let recorded = Journal::update(host, |journal| journal.end(step, &outcome, host.system.now()));
    outcome.and(recorded)
}

//! Tries a new kubelet against the flags and the configuration that it will get, without starting it.
//!
//! The kubelet has no flag for that. But it loads and validates everything before it takes its
//! lock file, and stops there if told to exit on contention for a lock that has no name.

use sealift_manifests::{Error, Result, Version, manifest::Binary};

use crate::{
    host::Command,
    job::Job,
    node::{MemoryProgram, kubelet::Unit},
};

const STOP_AFTER_VALIDATION: [&str; 2] = ["--exit-on-lock-contention", "--lock-file="];
const VALIDATED: &str = "no lock file specified";
/// Should a later kubelet get further, it has no cluster to join.
const NO_CLUSTER: [&str; 2] = ["--kubeconfig=/nonexistent/sealift", "--bootstrap-kubeconfig="];

pub fn run(job: &Job, version: Version) -> Result<()> {
    let host = &job.node.host;
    let kubelet = MemoryProgram::load(job.bundle, job.node.platform, version, Binary::Kubelet)?;
    let command = Command::new(kubelet.path())
        .args(Unit::read(host)?.args)
        .args(STOP_AFTER_VALIDATION)
        .args(NO_CLUSTER);
    let finished = host.system.run(&command, None)?;
    if finished.stderr.contains(VALIDATED) {
        return Ok(());
    }
    let said =
        finished.stderr.lines().rfind(|line| line.contains("err=") || line.starts_with("Error"));
    Err(Error::failed(format!(
        "the kubelet {version} rejects its flags or configuration: {}\nThe old kubelet is still running.",
        said.map_or_else(|| finished.complaint(), Into::into)
    ))
    .hint("correct what it names (see `systemctl cat kubelet` and /var/lib/kubelet/config.yaml), then run the same command again"))
}

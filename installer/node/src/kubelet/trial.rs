//! Tries a new kubelet against the flags and the configuration that it will get, without starting it.
//!
//! The kubelet has no flag for that. But it loads and validates everything before it takes its
//! lock file, and stops there if told to exit on contention for a lock that has no name.

use sealift_host::{Command, Host};
use sealift_manifests::Result;

const STOP_AFTER_VALIDATION: [&str; 2] = ["--exit-on-lock-contention", "--lock-file="];
const VALIDATED: &str = "no lock file specified";
/// Should a later kubelet get further, it has no cluster to join.
const NO_CLUSTER: [&str; 2] = ["--kubeconfig=/nonexistent/sealift", "--bootstrap-kubeconfig="];

/// All that `kubelet` says, and what it objects to.
pub fn ask(host: &Host, kubelet: Command) -> Result<(String, Option<String>)> {
    let finished = host.system.run(&kubelet.args(STOP_AFTER_VALIDATION).args(NO_CLUSTER), None)?;
    let said = last_error(&finished.stderr);
    let objection = (!finished.stderr.contains(VALIDATED))
        .then(|| said.map_or_else(|| finished.complaint(), Into::into));
    Ok((finished.stderr, objection))
}

/// The last error in what a kubelet printed.
pub fn last_error(stderr: &str) -> Option<&str> {
    stderr.lines().rfind(|line| line.contains("err=") || line.starts_with("Error"))
}

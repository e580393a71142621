//! No binary to be replaced belongs to a package, whose database would then be wrong.

use std::path::Path;

use sealift_manifests::Result;

use super::{Finding, NodeSubject};
use crate::host::{Command, Finished};

struct Manager {
    program: &'static str,
    query: &'static [&'static str],
    /// rpm makes a database where it finds none, so it is asked only if one is there.
    databases: &'static [&'static str],
    hold: &'static str,
}

const DPKG: Manager = Manager {
    program: "dpkg-query",
    query: &["--search"],
    databases: &["/var/lib/dpkg/status"],
    hold: "apt-mark hold",
};
const RPM: Manager = Manager {
    program: "rpm",
    query: &["--query", "--queryformat=%{NAME}: \\n", "--file"],
    databases: &["/var/lib/rpm", "/usr/lib/sysimage/rpm"],
    hold: "dnf versionlock add",
};

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let (node, mut findings) = (&subject.job.node, Vec::new());
    if subject.kubeadm_hops().is_empty() && subject.kubelet_hops().is_empty() {
        return Ok(findings);
    }
    let host = &node.host;
    for manager in [DPKG, RPM] {
        if host.find_program(manager.program).is_none()
            || !manager.databases.iter().any(|path| host.exists(path))
        {
            continue;
        }
        for path in node.binaries.values() {
            let command =
                Command::new(manager.program).args(manager.query).arg(path).env("LC_ALL", "C");
            let finished = host.system.run(&command, None)?;
            // Both exit with 1 for a file that nobody owns.
            if finished.code != Some(1) {
                finished.clone().or_fail(&command)?;
            }
            findings.extend(judge(&manager, path, &finished));
        }
    }
    Ok(findings)
}

fn judge(manager: &Manager, path: &Path, answer: &Finished) -> Option<Finding> {
    // With a diversion, the package keeps its file elsewhere.
    if !answer.succeeded() || answer.stdout.contains("local diversion from") {
        return None;
    }
    let (package, _) = answer.stdout.lines().last()?.split_once(": ")?;
    Some(Finding::new(
        format!(
            "{} belongs to the package {package}: once it is replaced, the package database names the wrong version, and a reinstall brings the old one back",
            path.display()
        ),
        format!(
            "hold the package (`{} {package}`), then accept this with --skip-check package-managed",
            manager.hold
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::*, *};

    #[test]
    fn an_owned_binary_is_found_unless_it_is_diverted() {
        let told = |manager, code, stdout: &str| {
            let answer =
                Finished { code: Some(code), stdout: stdout.into(), stderr: String::new() };
            judge(manager, Path::new("/usr/bin/kubelet"), &answer)
        };
        only(told(&DPKG, 0, "kubelet: /usr/bin/kubelet\n"), "package kubelet:");
        assert!(only(told(&RPM, 0, "kubelet: \n"), "package kubelet:").remedy.contains("dnf"));
        assert_eq!(told(&RPM, 1, "file /usr/bin/kubelet is not owned by any package\n"), None);
        assert_eq!(
            told(&DPKG, 0, "local diversion from: /usr/bin/kubelet\nkubelet: /usr/bin/kubelet\n"),
            None
        );
    }
}

//! The kubelet's binary, and its unit.

use sealift_manifests::Version;

use super::machine::{Fault, Machine, Reply};
use crate::support;

pub fn run(machine: &Machine, version: Version, args: &[&str]) -> Reply {
    if args == ["--version"] {
        return Ok(format!("Kubernetes {version}\n"));
    }
    assert!(args.contains(&"--exit-on-lock-contention"), "a second kubelet starts: {args:?}");
    Err(match machine.state.fault == Some(Fault::KubeletRejectsFlags(version)) {
        true => "E0101 \"command failed\" err=\"unknown flag: --gone\"".into(),
        false => "cannot exit on lock file contention: no lock file specified".into(),
    })
}

pub fn systemctl(machine: &mut Machine, args: &[&str]) -> Reply {
    match args {
        ["show", "kubelet", ..] => {
            let state = if machine.kubelet.is_some() { "running" } else { "auto-restart" };
            let crashes = machine.kubelet_crashes;
            return Ok(format!("{}SubState={state}\nNRestarts={crashes}\n", support::UNIT));
        }
        ["reset-failed", "kubelet"] => machine.kubelet_crashes = 0,
        ["stop", "kubelet"] => (machine.kubelet, machine.kubelet_is_stopped) = (None, true),
        ["restart", "kubelet"] => {
            (machine.kubelet, machine.kubelet_is_stopped) = (None, false);
            machine.settle();
            machine.point("the kubelet's restart");
        }
        _ => unimplemented!("systemctl {args:?}"),
    }
    Ok(String::new())
}

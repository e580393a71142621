//! The hooks can be run, and kubeadm will read every file in `--patches`.

use std::{collections::BTreeSet, os::unix::fs::PermissionsExt, path::Path};

use sealift_manifests::{Result, cluster_config::PatchType, text};

use super::{Finding, NodeSubject};
use crate::host::Host;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let (host, options) = (&subject.job.node.host, subject.job.options);
    let hooks = [("--pre-hook", &options.pre_hook), ("--post-hook", &options.post_hook)];
    let mut findings: Vec<_> =
        hooks.into_iter().filter_map(|(flag, path)| hook(host, flag, path.as_ref()?)).collect();
    if let Some((folder, hop)) = options.patches.as_ref().zip(subject.kubeadm_hops().last()) {
        findings.extend(patches(host, folder, &hop.gates.patch_targets)?);
    }
    Ok(findings)
}

fn hook(host: &Host, flag: &str, path: &Path) -> Option<Finding> {
    let (cause, remedy) = match host.path(path).metadata() {
        Ok(file) if file.is_file() && file.permissions().mode() & 0o111 != 0 => return None,
        Ok(_) => ("is not an executable file", "name a program, and `chmod +x` it"),
        Err(_) => ("does not exist on this node", "copy it to every node, or correct the path"),
    };
    Some(Finding::new(format!("{flag} {} {cause}", path.display()), remedy))
}

pub fn is_folder(host: &Host, path: &Path) -> bool {
    // kubeadm follows no link to a folder.
    host.path(path).symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

pub fn patches(host: &Host, folder: &Path, targets: &BTreeSet<String>) -> Result<Vec<Finding>> {
    if !is_folder(host, folder) {
        return Ok(vec![Finding::new(
            format!("--patches {} is not a folder on this node", folder.display()),
            "copy the folder to every node, and name it rather than a link to it",
        )]);
    }
    let mut findings = Vec::new();
    for path in host.list(folder)? {
        if is_folder(host, &path) {
            findings.extend(patches(host, &path, targets)?);
        } else if let Some(cause) =
            misnamed(&path.file_name().unwrap_or_default().to_string_lossy(), targets)
        {
            findings.push(Finding::new(
                format!("kubeadm would not apply {}: {cause}", path.display()),
                format!(
                    "move it away, or name it TARGET[SUFFIX][+TYPE].yaml or .json, where TARGET is one of {}",
                    text::list(targets)
                ),
            ));
        }
    }
    Ok(findings)
}

/// A file that has neither a patch's beginning nor its ending, such as a README, is left alone.
fn misnamed(name: &str, targets: &BTreeSet<String>) -> Option<&'static str> {
    let has_target = targets.iter().any(|target| name.starts_with(target));
    let extension = name.rsplit('.').next().unwrap_or_default();
    let patch_type = name.split('.').next().and_then(|stem| stem.split_once('+'));
    let is_known = |given: &str| PatchType::ALL.iter().any(|known| given.starts_with(known.name()));
    match (has_target, extension) {
        (true, "yaml" | "json") => patch_type
            .filter(|(_, given)| !is_known(given))
            .map(|_| "its type is none of strategic, merge and json"),
        (true, _) => Some("its name ends in neither .yaml nor .json"),
        (false, "yaml" | "yml" | "json") => Some("its name begins with no target"),
        (false, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{Permissions, set_permissions};

    use super::{super::support::testing::*, *};

    #[test]
    fn a_hook_must_exist_and_be_executable() {
        let (machine, path) = (Machine::new(), Path::new("/hook"));
        only(hook(&machine.host, "--pre-hook", path), "--pre-hook /hook does not exist");
        machine.write(path, "");
        only(hook(&machine.host, "--pre-hook", path), "not an executable");
        set_permissions(machine.host.path(path), Permissions::from_mode(0o700)).unwrap();
        assert_eq!(hook(&machine.host, "--pre-hook", path), None);
    }

    #[test]
    fn every_patch_must_have_a_name_that_kubeadm_reads() {
        let with = |names: &[&str]| {
            let machine = Machine::new();
            names.iter().for_each(|name| machine.write(format!("/p/{name}"), "a: b"));
            patches(&machine.host, Path::new("/p"), &hop("1.34.3").gates.patch_targets).unwrap()
        };
        assert_eq!(with(&["etcd0+merge.yaml", "corednsdeployment.json", "README.md"]), []);
        only(with(&[]), "/p is not a folder");
        only(with(&["etcd.yml"]), "ends in neither");
        only(with(&["more/apiserver.yaml"]), "begins with no target");
        only(with(&["etcd+smp.yaml"]), "its type");
    }
}

//! This node may take the configuration that the upgrade would give it, and its programs accept it.

use sealift_manifests::{ErrorKind, Result, manifest::Binary};

use super::{Finding, HAND_EDITS, NodeSubject};
use crate::{
    config::{
        CHECK,
        change::{self, Change, File},
        container::main_index,
        dry_run::Kubeadm,
        findings, operation,
    },
    host::Command,
    node::{MemoryProgram, static_pods},
};

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let job = subject.job;
    let arriving =
        Vec::from_iter(job.bundle.manifest().files.iter().map(|it| it.destination.as_str()));
    if subject.kubeadm_hops().is_empty() {
        return of_same_version(subject, &arriving, CHECK);
    }
    match of_hops(subject, &arriving) {
        Err(error) if matches!(error.kind, ErrorKind::Refused | ErrorKind::Usage) => {
            Ok(vec![Finding::of(error)])
        }
        other => other,
    }
}

/// With no hop to come, the bundle's configuration is applied as by `config apply`.
pub(super) fn of_same_version(
    subject: &NodeSubject,
    arriving: &[&str],
    check: &str,
) -> Result<Vec<Finding>> {
    let job = subject.job;
    let config = job.bundle.manifest().cluster.as_ref().filter(|_| subject.is_configured());
    let Some(config) = config else { return Ok(Vec::new()) };
    let mut findings = operation::preview(&job.node, config, job.options, arriving)?.findings;
    findings.retain(|finding| (finding.check == HAND_EDITS) == (check == HAND_EDITS));
    Ok(findings)
}

fn of_hops(subject: &NodeSubject, arriving: &[&str]) -> Result<Vec<Finding>> {
    let (job, given) = (subject.job, subject.given()?);
    let (node, mut all) = (&job.node, findings::volumes(&job.node.host, &given.layer, arriving));
    for hop in subject.kubeadm_hops().into_iter().filter(|_| given.is_declared) {
        let kubeadm = Kubeadm::of_bundle(job, hop.version)?;
        given.folder(job, &kubeadm)?;
        let pods = Vec::from_iter(
            given.layer.pods().filter(|it| *it.2 != Default::default()).map(|it| it.0),
        );
        let mut found = Vec::new();
        for (component, file) in change::render(&kubeadm, &given.layer)? {
            match component {
                None if [&given.layer, &given.applied]
                    .iter()
                    .all(|it| (*it).clone().split().1.is_empty()) => {}
                None => {
                    let made = File {
                        component,
                        now: file.clone(),
                        last: file.clone(),
                        next: file.clone(),
                    };
                    let change = Change::of_files(
                        &node.host,
                        given.me.clone(),
                        given.layer.clone(),
                        vec![made],
                    )?;
                    found.extend(findings::of_unit(node, &change)?);
                    let program = MemoryProgram::load(
                        job.bundle,
                        node.platform,
                        hop.version,
                        Binary::Kubelet,
                    )?;
                    found.extend(findings::of_kubelet(
                        &node.host,
                        Command::new(program.path()),
                        &[],
                        &file,
                    )?);
                }
                Some(component) if pods.contains(&component) => {
                    found.extend(findings::of_pod(node, component, &file, false)?);
                    let at = main_index(component, &file).unwrap_or_default();
                    let image =
                        file["spec"]["containers"][at]["image"].as_str().unwrap_or_default();
                    if static_pods::VERSIONED.contains(&component)
                        && !image.contains(&format!(":{}", hop.version))
                    {
                        found.push(Finding::new(
                            format!("a patch holds {component} at {image}"),
                            "take the image out of the patch",
                        ));
                    }
                }
                Some(_) => {}
            }
        }
        all.extend(
            found
                .into_iter()
                .map(|it| Finding { message: format!("at {}, {}", hop.version, it.message), ..it }),
        );
    }
    Ok(all)
}

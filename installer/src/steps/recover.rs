//! After a cut: the least that lets the kubelet and the API server run again, so that orders can
//! arrive. The step itself is then ordered anew.

use std::{path::Path, time::Duration};

use sealift_manifests::{Error, Result, Version};

use super::kubelet::{await_return, await_steady, put_back};
use crate::{
    backup::{Backup, Part, SavedFile},
    certs::{Certificate, PrivateKey},
    host::{Host, fapolicyd},
    journal::Journal,
    node::{ThisNode, kubelet},
    packages,
    plan::Step,
};

/// Works without an API server, and does nothing unless something was cut off.
pub fn run(host: &Host, patience: Duration) -> Result<()> {
    fapolicyd::recover(host)?;
    let journal = Journal::load(host)?;
    if let Some(rollback) = journal.rollback {
        return Err(Error::refused(format!(
            "the rollback from {} has not ended on this node",
            rollback.hop
        ))
        .hint("run the same `sealift-node rollback` again"));
    }
    packages::transaction::try_to_repair(host);
    crate::config::undo::recover(host)?;
    crate::certs::reload::finish_interrupted(host)?;
    remove_empty_network_records(host)?;
    let Some(step) = journal.progress.unfinished else { return Ok(()) };
    host.system.take_over(host.root())?;
    host.say(format!("the last run did not finish this step: {step}"));
    match step {
        Step::UpgradeApply(version) | Step::UpgradeNode(version) => {
            restore_destroyed_files(host, version)?;
            super::control_plane::recover(host, version, patience)
        }
        Step::Kubelet(version) => {
            let was_going_back = journal.progress.configured < Some(version);
            if was_going_back
                || kubelet::restart(host)
                    .and_then(|()| await_steady(host, patience, || Ok(())))
                    .is_err()
            {
                host.say("the new kubelet does not stay up; putting the old one back");
                let old = put_back(host, journal.control_plane)?;
                // Until the Node reports the old version, a plan would take the swap for done.
                await_return(&ThisNode::observe(host)?, old, patience)
                    .unwrap_or_else(|error| host.say(error.message));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// CNI syncs no record of a pod's network, so a cut empties those of pods that a drain has just
/// moved. containerd 1.7 can then neither restart nor delete these pods, but does without a record.
fn remove_empty_network_records(host: &Host) -> Result<()> {
    let records = host.list("/var/lib/cni/results").unwrap_or_default().into_iter();
    for record in records.filter(|it| host.path(it).metadata().is_ok_and(|it| it.len() == 0)) {
        host.system.take_over(host.root())?;
        host.say(format!("removing {}, which a power cut has emptied", record.display()));
        host.remove(record)?;
    }
    Ok(())
}

/// kubeadm moves a manifest away before it moves the new one in, and syncs nothing that it writes.
fn restore_destroyed_files(host: &Host, version: Version) -> Result<()> {
    let Some(backup) = Backup::load(host, version)? else { return Ok(()) };
    let is_destroyed = |file: &SavedFile| {
        host.path(&file.path).metadata().map_or(file.existed, |metadata| metadata.len() == 0)
    };
    // kubeadm renews a key before its certificate, and a server cannot start with half a new pair.
    let is_old = |path: &Path| host.digest(path) == host.digest(&backup.copy_of(path));
    let fits = |key: &Path, certificate: &Path| {
        let key = PrivateKey::from_pem(&host.read(key).ok()?)?;
        Some(key.fits(Certificate::all_in(&host.read(certificate).ok()?).first()?))
    };
    let is_mismatched = |SavedFile { path, .. }: &SavedFile| {
        let certificate = path.with_extension("crt");
        path.extension().is_some_and(|extension| extension == "key")
            && !fits(path, &certificate).unwrap_or_else(|| is_old(path) == is_old(&certificate))
    };
    // A certificate and its key go back together; they share a stem.
    let destroyed: Vec<_> = backup
        .files
        .iter()
        .filter(|file| is_destroyed(file) || is_mismatched(file))
        .map(|file| file.path.with_extension(""))
        .collect();
    let mut files: Vec<_> = backup
        .files
        .iter()
        .filter(|file| destroyed.contains(&file.path.with_extension("")))
        .collect();
    // The destroyed one goes last, so that another cut still finds the pair incomplete.
    files.sort_by_key(|file| is_destroyed(file));
    for file in &files {
        host.say(format!("restoring {} from the backup", file.path.display()));
        backup.restore_file(host, file)?;
    }
    if files.iter().any(|file| file.part != Part::StaticPods) {
        kubelet::restart(host)
    } else {
        Ok(())
    }
}

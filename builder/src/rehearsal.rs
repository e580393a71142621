//! Has `sealift-node` rehearse a bundle, so that the planner and the checks are the nodes' own.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sealift_bundle::cli::child;
use sealift_bundle::scratch;
use sealift_manifests::rehearsal::{Finding, Rehearsal};
use sealift_manifests::{Error, ErrorKind, IoContext, Manifest, Platform, Result};
use sealift_signing::SigningKey;
use serde_json::Value;

use crate::fetcher::Fetcher;
use crate::installers::{self, Installer};
use crate::inventory::InventoryFile;

/// The installer that can run here: one of those `given`, or else the one near the running sealift.
pub fn program(given: &[PathBuf]) -> Result<PathBuf> {
    let here = Platform::host().filter(|_| env::consts::OS == "linux").ok_or_else(|| {
        Error::usage("a rehearsal runs the nodes' programs, which need Linux")
            .hint("run it on Linux, as in CI")
    })?;
    Ok(installers::find(&[here].into(), given)?[&here].path.clone())
}

/// `flags` say whom to trust, and where a delta's base is.
pub fn of_file(
    program: &Path,
    bundle: &Path,
    flags: &[OsString],
    inventories: &[InventoryFile],
) -> Result<Rehearsal> {
    let mut command = child::offline(std::path::absolute(program).at("find", program)?);
    command.args(["rehearse", "--output=json"]).args(flags);
    command.args(inventories.iter().map(|file| flag("--inventory=", &file.path)));
    let ended = command.arg("--").arg(bundle).output().at("run", program)?;
    serde_json::from_slice(&ended.stdout).map_err(|_| {
        let said = String::from_utf8_lossy(&ended.stderr);
        let error = &said
            .lines()
            .last()
            .and_then(|it| it.parse::<Value>().ok())
            .unwrap_or_default()["error"];
        let Some(message) = error["message"].as_str() else {
            return Error::failed(format!(
                "{} cannot rehearse: it ended with {}",
                program.display(),
                ended.status
            ))
            .hint("use the sealift-node of this release");
        };
        let kinds = [ErrorKind::Usage, ErrorKind::Untrusted, ErrorKind::Refused];
        let kind = kinds.into_iter().find(|it| Some(it.exit_code().into()) == ended.status.code());
        let failed = Error::failed(message).with_kind(kind.unwrap_or(ErrorKind::Failed));
        Error { hint: error["hint"].as_str().map(Into::into), ..failed }
    })
}

pub fn flag(name: &str, path: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), path.as_os_str()])
}

/// For a bundle that is not written yet. The installer takes only a signed one, so it gets a copy
/// under a key that is used for nothing else.
pub fn of_manifest(
    program: &Path,
    fetcher: &Fetcher,
    installers: &BTreeMap<Platform, Installer>,
    manifest: &Manifest,
    inventories: &[InventoryFile],
) -> Result<Rehearsal> {
    let parent = fetcher.cache.entries();
    let directory = fs::create_dir_all(&parent)
        .and_then(|()| scratch::directory_in(&parent))
        .at("make a directory in", &parent)?;
    let [bundle, public] = ["rehearsal.sealift", "key.pub"].map(|name| directory.path().join(name));
    let (key, mut manifest) = (SigningKey::generate("rehearsal")?, manifest.clone());
    manifest.terms.rotations = None;
    fs::write(&public, key.public().to_openssh()).at("write", &public)?;
    sealift_bundle::write(&bundle, &manifest, &key, |digest| {
        installers::open(installers, &fetcher.cache, digest)
    })?;
    of_file(program, &bundle, &[flag("--trust=", &public), "--quorum=1".into()], inventories)
}

/// A finding fails no build, since most are mended on site.
pub fn warn(
    fetcher: &Fetcher,
    installers: &BTreeMap<Platform, Installer>,
    manifest: &Manifest,
    inventories: &[InventoryFile],
) {
    if inventories.is_empty() {
        return;
    }
    fetcher.progress.line("Rehearsing the upgrade");
    let carried = Vec::from_iter(installers.values().map(|it| it.path.clone()));
    match program(&carried)
        .and_then(|it| of_manifest(&it, fetcher, installers, manifest, inventories))
    {
        Err(error) => fetcher.progress.warn(format_args!("there was no rehearsal: {error}")),
        Ok(rehearsal) => {
            if rehearsal.clusters.iter().all(|cluster| cluster.findings.is_empty()) {
                fetcher
                    .progress
                    .line("The rehearsal has no finding; `sealift rehearse` shows the plan");
            }
            for cluster in rehearsal.clusters {
                for Finding { check, message, remedy } in cluster.findings {
                    let name = &cluster.inventory;
                    fetcher.progress.warn(format_args!(
                        "the cluster of {name} will refuse it [{check}]: {message}; {remedy}"
                    ));
                }
            }
        }
    }
}

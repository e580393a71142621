//! The slow parts of a node's duty. Each checks the spec and the bundle again, for itself.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
    time::Duration,
};

use sealift_bundle::Bundle;
use sealift_manifests::{
    Digest, Error, ErrorKind, IoContext, Result,
    resource::{BundleId, Finding, NodeState, Resource, UpgradeSpec, Work},
    text,
};
use serde_json::Value;

use super::{
    BUNDLES, Settings,
    command_line::{Accepted, accept},
    peers::{self, Fetch, Source},
    report::{Report, told},
};
use crate::{
    commands::BundleArgs,
    host::{Command, Finished, Host},
    node::ThisNode,
    plan::Plan,
    protocol::Leave,
    remote::{self, Ssh, SshOptions, unit},
};

const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(25 * 60);
/// What the conductor in the unit goes by.
pub const LEAVE_FILE: &str = "/run/sealift/agent/leave";

#[derive(Clone)]
pub struct Tasks {
    pub node: ThisNode,
    pub settings: Settings,
    /// The agent's own program, as a real path. Its folder lets programs run.
    pub program: PathBuf,
}

/// The way to this node's own unit. No ssh is run.
pub fn local(node: &ThisNode) -> Ssh {
    let options = SshOptions {
        ssh_user: None,
        ssh_option: Vec::new(),
        ssh_address: Default::default(),
        ssh_as_root: true,
        ssh_parallel: NonZeroUsize::MIN,
    };
    Ssh::new(&node.host, &node.name, &options)
}

impl Tasks {
    fn host(&self) -> &Host {
        &self.node.host
    }

    fn carried_installer(&self) -> PathBuf {
        self.program.with_file_name("sealift-node-of-bundle")
    }

    /// The operator's file if it is on this node, or else the copy from a peer.
    pub fn file(&self, spec: &UpgradeSpec, bundle: Option<BundleId>) -> Option<PathBuf> {
        let own = Some(Path::new(BUNDLES).join(&spec.bundle)).filter(|it| self.host().exists(it));
        own.or(bundle.map(peers::copy_of)).map(|path| self.host().path(path))
    }

    /// Verifies by this node's own trust store and rules. `expected` is what the nodes agreed on.
    fn open(&self, spec: &UpgradeSpec, expected: Option<BundleId>) -> Result<Option<Bundle>> {
        let Some(file) = self.file(spec, expected) else { return Ok(None) };
        let bundle = BundleArgs { file, trust: Default::default() }.open(self.host())?;
        let (digest, target) = (bundle.digest(), bundle.manifest().target());
        let pinned = spec.digest.as_deref().map(str::parse::<Digest>).transpose()?;
        let mut wanted = pinned.into_iter().chain(expected.map(|it| it.digest));
        let objection = match wanted.find(|wanted| *wanted != digest) {
            Some(wanted) => format!("has the digest {digest}, and not {wanted}"),
            None if !spec.leads_to(target) => {
                format!("leads to {target}, and not to {}", spec.version)
            }
            None => return Ok(Some(bundle)),
        };
        Err(Error::refused(format!("{} {objection}", spec.bundle)).hint(format!(
            "correct the spec, or replace the file in {BUNDLES} and change spec.retry"
        )))
    }

    fn prepared(&self, resource: &Resource, bundle: &Bundle) -> Result<Report> {
        let size = bundle.path().metadata().at("read", bundle.path())?.len();
        Ok(Report {
            bundle: Some(BundleId { digest: bundle.digest(), size }),
            port: Some(self.settings.peer_port),
            ..Report::new(resource.attempt(), NodeState::Prepared)
        })
    }

    pub fn prepare(&self, resource: &Resource) -> Result<Report> {
        let Work::Upgrade(spec) = accept(resource)?.work else {
            return Ok(Report::new(resource.attempt(), NodeState::Prepared));
        };
        match self.open(&spec, None)? {
            Some(bundle) => self.prepared(resource, &bundle),
            None => Ok(Report::new(resource.attempt(), NodeState::Fetching)),
        }
    }

    pub fn fetch(&self, resource: &Resource, progress: &dyn Fn(u64) -> bool) -> Result<Report> {
        let waiting = Report::new(resource.attempt(), NodeState::Fetching);
        let (Work::Upgrade(spec), Some(bundle)) = (accept(resource)?.work, resource.status.bundle)
        else {
            return Ok(waiting);
        };
        let mut sources: Vec<Source> = (resource.status.nodes.iter())
            .filter_map(|node| Some((node.name.clone(), node.serves_at.as_ref()?.parse().ok()?)))
            .collect();
        // Each node has an order of its own, so that not all ask the same one first.
        sources.sort_by_key(|(name, _)| Digest::of(format!("{} {name}", self.node.name)));
        let max_size = u64::from(self.settings.max_bundle_gib) << 30;
        match (Fetch { host: self.host(), bundle, max_size, progress }).run(&sources) {
            Err(error) if error.kind == ErrorKind::Failed => {
                return Ok(Report { message: told(&error), ..waiting });
            }
            fetched => fetched?,
        };
        let opened = self.open(&spec, Some(bundle));
        let opened = opened.inspect_err(|_| drop(peers::drop_copies(self.host(), &[])))?;
        opened.map_or(Ok(waiting), |bundle| self.prepared(resource, &bundle))
    }

    /// The ordinary command, still without `--yes` or `--dry-run`.
    fn command(&self, resource: &Resource, bundle: Option<BundleId>) -> Result<Command> {
        let Accepted { work, flags } = accept(resource)?;
        let command = match work {
            Work::Upgrade(spec) => {
                let missing = || Error::failed(format!("{BUNDLES}/{} is gone", spec.bundle));
                let bundle = self.open(&spec, bundle)?.ok_or_else(missing)?;
                self.installer_of(&bundle)?.arg("upgrade").arg(bundle.path())
            }
            Work::Renewal(_) => Command::new(&self.program).args(["certs", "renew"]),
        };
        Ok(command.args(flags))
    }

    /// A bundle's own installer knows its Kubernetes version, which this agent may not.
    fn installer_of(&self, bundle: &Bundle) -> Result<Command> {
        let (path, platform) = (self.carried_installer(), self.node.platform);
        sealift_bundle::durable::write_with(&path, 0o700, |to| {
            bundle.copy_installer(platform, to, &path)
        })?;
        let installer = Command::new(path);
        if !self.host().system.run(&installer.clone().args(["agent", "--help"]), None)?.succeeded()
        {
            let message =
                format!("the installer in {} would obey no pause or window", bundle.title());
            return Err(Error::refused(message).hint(
                "build the bundle with a newer sealift, or run `sealift-node upgrade` by hand",
            ));
        }
        Ok(installer)
    }

    /// Starts the command in the unit that `--cluster` uses too, so the two never run at once.
    pub fn launch(&self, resource: &Resource, report: Report) -> Result<Report> {
        let ssh = local(&self.node);
        if !remote::runs_already(&ssh, &ssh.this_peer(), report.attempt)? {
            let command = self.command(resource, report.bundle)?.arg("--yes");
            let leave = format!("{}={}", Leave::VARIABLE, self.host().path(LEAVE_FILE).display());
            let line = Command::new("env").arg(leave).arg(command.program).args(command.args);
            unit::start(&ssh, &ssh.this_peer(), report.attempt, &line, &Command::new("true"))?;
        }
        Ok(report)
    }

    pub fn dry_run(&self, resource: &Resource, report: Report) -> Result<Report> {
        let command =
            self.command(resource, report.bundle)?.arg("--dry-run").timeout(DRY_RUN_TIMEOUT);
        let run = |command: Command| self.host().system.run(&command, None);
        let report = Report { state: NodeState::Succeeded, ..report };
        if report.bundle.is_none() {
            let finished = run(command)?;
            return Ok(match finished.succeeded() {
                true => Report { plan: finished.stdout, ..report },
                false => Report {
                    plan: finished.stdout.clone(),
                    ..Report::failed(report.attempt, &refusal(&finished))
                },
            });
        }
        let own = (!self.node.is_control_plane).then_some("--own-findings");
        let finished = run(command.args(own).arg("--output=json"))?;
        // A preview with findings has the exit code 4. Its addons' diffs are left out: they may
        // show values, and every node can read a status.
        let Ok(preview) = serde_json::from_str::<Value>(&finished.stdout) else {
            return remote::reply::<Value>(&finished)
                .and(Err(Error::failed("the dry run printed nothing")));
        };
        let findings = preview.get("findings").unwrap_or(&preview).clone();
        let findings: Vec<Finding> = serde_json::from_value(findings).map_err(|cause| {
            Error::failed(format!("cannot read the dry run's findings: {cause}"))
        })?;
        // A newer installer may plan steps that this agent cannot name.
        let plan = preview.get("plan").map(|plan| {
            serde_json::from_value::<Plan>(plan.clone())
                .map_or(plan.to_string(), |it| it.to_string())
        });
        let message = text::count(findings.len(), "finding");
        Ok(Report { plan: plan.unwrap_or_default(), findings, message, ..report })
    }

    /// Frees the room that an upgrade took. The operator's own file stays.
    pub fn tidy(&self) -> Result<()> {
        sealift_bundle::durable::remove(&self.carried_installer())?;
        peers::drop_copies(self.host(), &[])
    }
}

/// The error of a command whose output is text.
fn refusal(finished: &Finished) -> Error {
    let said = finished.stderr.split_once("error: ").map_or(&*finished.stderr, |(_, error)| error);
    let kinds = [ErrorKind::Usage, ErrorKind::Untrusted, ErrorKind::Refused];
    let kind = kinds.into_iter().find(|kind| finished.code == Some(kind.exit_code().into()));
    Error::failed(said.trim()).with_kind(kind.unwrap_or(ErrorKind::Failed))
}

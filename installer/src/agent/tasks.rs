//! The slow parts of a node's duty. Each checks the spec and the bundle again, for itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sealift_bundle::media::Plain;
use sealift_bundle::{Bundle, durable, media};
use sealift_engine::protocol::Permit;
use sealift_engine::remote::{self, Ssh, unit};
use sealift_host::{Command, Finished, Host};
use sealift_manifests::resource::{
    BundleId, Finding, Kind, NodeState, Resource, UpgradeSpec, Work,
};
use sealift_manifests::{Digest, Error, ErrorKind, Result, text};
use sealift_operations::config::{self, state};
use sealift_operations::upgrade::plan::Plan;
use sealift_this_node::ThisNode;
use serde_json::Value;

use super::command_line::{Accepted, accept};
use super::peers::{Fetch, Source};
use super::report::{Report, with_hint};
use super::{BUNDLES, Settings, guard, peers};
use crate::commands::BundleArgs;

const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(25 * 60);
const API_TIMEOUT: Duration = Duration::from_secs(180);
const CONFIG_FILE: &str = "/var/lib/sealift/agent/configuration.yaml";
/// What the leader in the unit goes by.
pub const PERMIT_FILE: &str = "/run/sealift/agent/leave";

#[derive(Clone)]
pub struct Tasks {
    pub node: ThisNode,
    pub settings: Settings,
    /// The agent's own program, as a real path. Its directory lets programs run.
    pub program: PathBuf,
}

impl Tasks {
    fn host(&self) -> &Host {
        &self.node.host
    }

    fn carried_installer(&self) -> PathBuf {
        self.program.with_file_name("sealift-node-of-bundle")
    }

    /// The copy of `bundle` from a peer if there is one, or else the operator's file. A real path.
    pub fn file(&self, spec: &UpgradeSpec, bundle: Option<BundleId>) -> Option<PathBuf> {
        let places = bundle.map(peers::copy_of).into_iter();
        let places = places.chain([Path::new(BUNDLES).join(&spec.bundle)]);
        places.map(|path| self.host().path(path)).find(|path| media::exists(path))
    }

    /// Verifies by this node's own trust store and rules.
    fn verify(&self, file: PathBuf) -> Result<Bundle> {
        BundleArgs { file, trust: Default::default() }.open(self.host())
    }

    /// The bundle that the nodes have agreed on.
    fn open(&self, spec: &UpgradeSpec, agreed: Option<BundleId>) -> Result<Bundle> {
        let gone = || Error::refused(format!("{BUNDLES}/{} is gone", spec.bundle));
        let bundle = self.verify(self.file(spec, agreed).ok_or_else(gone)?)?;
        match misfit(spec, agreed, &bundle) {
            Some(misfit) => Err(Error::refused(misfit).hint("change spec.retry")),
            None => Ok(bundle),
        }
    }

    fn prepared(&self, resource: &Resource, bundle: &Bundle) -> Result<Report> {
        let size = Plain::open(bundle.path())?.size();
        Ok(Report {
            bundle: Some(BundleId { digest: bundle.digest(), size }),
            ..Report::new(resource.attempt(), NodeState::Prepared)
        })
    }

    /// The one check of a spec that needs the API server.
    fn guard(&self, resource: &Resource) -> Result<()> {
        let Work::Rollout(spec) = resource.work()? else { return Ok(()) };
        let read = || Ok((state::stored(&self.node)?, config::own_identity(&self.node)?));
        let (stored, me) = self.host().wait_until("the API server", API_TIMEOUT, read)?;
        guard::check(&spec.config, &stored.unwrap_or_default())?;
        // The stored document is in the API too. The node's own record is root's alone.
        let authorised =
            state::authorise(&spec.config.for_node(&me), &state::applied(self.host(), &me)?);
        authorised.map_err(|error| error.with_kind(ErrorKind::Untrusted))
    }

    pub fn prepare(&self, resource: &Resource) -> Result<Report> {
        self.guard(resource)?;
        let attempt = resource.attempt();
        let Work::Upgrade(spec) = accept(resource)?.work else {
            return Ok(Report::new(attempt, NodeState::Prepared));
        };
        let lacking = Report::new(attempt, NodeState::Fetching);
        let Some(file) = self.file(&spec, None) else { return Ok(lacking) };
        // The bundle of an earlier upgrade may have had the same name, so this node's objection
        // counts only if no node has a better one.
        let bundle = match self.verify(file) {
            Ok(bundle) => bundle,
            Err(error) => {
                return Ok(Report { state: lacking.state, ..Report::failed(attempt, &error) });
            }
        };
        match misfit(&spec, None, &bundle) {
            Some(message) => Ok(Report { message, ..lacking }),
            None => self.prepared(resource, &bundle),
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
                let message = if sources.is_empty() { String::new() } else { with_hint(&error) };
                return Ok(Report { message, ..waiting });
            }
            fetched => fetched?,
        };
        let opened = self.open(&spec, Some(bundle));
        let opened = opened.inspect_err(|_| drop(peers::drop_copies(self.host(), &[])))?;
        self.prepared(resource, &opened)
    }

    /// The ordinary command, still without `--yes` or `--dry-run`.
    fn command(&self, resource: &Resource, bundle: Option<BundleId>) -> Result<Command> {
        let Accepted { work, flags } = accept(resource)?;
        let command = match work {
            Work::Upgrade(spec) => {
                let bundle = self.open(&spec, bundle)?;
                self.installer_of(&bundle)?.arg("upgrade").arg(bundle.path())
            }
            Work::Rollout(spec) => {
                self.host().write(CONFIG_FILE, 0o600, spec.config.to_yaml())?;
                let file = self.host().path(CONFIG_FILE);
                Command::new(&self.program).args(["config", "apply"]).arg(file)
            }
            Work::Renewal(_) => Command::new(&self.program).args(["certs", "renew"]),
        };
        Ok(command.args(flags))
    }

    /// A bundle's own installer knows its Kubernetes version, which this agent may not.
    fn installer_of(&self, bundle: &Bundle) -> Result<Command> {
        let (path, platform) = (self.carried_installer(), self.node.platform);
        durable::write_with(&path, 0o700, |to| bundle.copy_installer(platform, to, &path))?;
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
    /// A run that `has_begun` may itself be keeping the API server down.
    pub fn launch(&self, resource: &Resource, report: Report, has_begun: bool) -> Result<Report> {
        if !has_begun {
            self.guard(resource)?;
        }
        let ssh = Ssh::local(&self.node);
        if !remote::runs_already(&ssh, &ssh.this_peer(), report.attempt)? {
            let command = self.command(resource, report.bundle)?.arg("--yes");
            let permit =
                format!("{}={}", Permit::VARIABLE, self.host().path(PERMIT_FILE).display());
            let line = Command::new("env").arg(permit).arg(command.program).args(command.args);
            unit::start(&ssh, &ssh.this_peer(), report.attempt, &line, &Command::new("true"))?;
        }
        Ok(report)
    }

    pub fn dry_run(&self, resource: &Resource, report: Report) -> Result<Report> {
        let command =
            self.command(resource, report.bundle)?.arg("--dry-run").timeout(DRY_RUN_TIMEOUT);
        let run = |command: Command| self.host().system.run(&command, None);
        let report = Report { state: NodeState::Succeeded, ..report };
        if resource.kind == Kind::CertificateRenewal {
            let finished = run(command)?;
            let failure = (!finished.succeeded())
                .then(|| Report::failed(report.attempt, &refusal(&finished)));
            return Ok(Report { plan: finished.stdout, ..failure.unwrap_or(report) });
        }
        let is_own = resource.kind == Kind::Upgrade && !self.node.is_control_plane;
        let own = is_own.then_some("--own-findings");
        let finished = run(command.args(own).arg("--output=json"))?;
        // A preview with findings has the exit code 4. Its diffs are left out: they may
        // show values, and every node can read a status.
        let Ok(preview) = serde_json::from_str::<Value>(&finished.stdout) else {
            return remote::reply::<Value>(&finished)
                .and(Err(Error::failed("the dry run printed nothing")));
        };
        let mut findings = preview.get("findings").unwrap_or(&preview).clone();
        findings.as_array_mut().into_iter().for_each(|all| all.retain(|it| it["accepted"] != true));
        let findings: Vec<Finding> = serde_json::from_value(findings).map_err(|cause| {
            Error::failed(format!("cannot read the dry run's findings: {cause}"))
        })?;
        // A newer installer may plan steps that this agent cannot name.
        let plan = preview.get("plan").filter(|plan| !plan.is_null()).map(|plan| {
            serde_json::from_value::<Plan>(plan.clone())
                .map_or(plan.to_string(), |it| it.to_string())
        });
        let mut message = text::count(findings.len(), "finding");
        if let Some(drift) = preview["nodes"][0]["drift"].as_array() {
            message += &format!(", {} to make", text::count(drift.len(), "change"));
        }
        Ok(Report { plan: plan.unwrap_or_default(), findings, message, ..report })
    }

    /// Frees the room that an upgrade took. The operator's own file stays.
    pub fn tidy(&self) -> Result<()> {
        durable::remove(&self.carried_installer())?;
        peers::drop_copies(self.host(), &[])
    }
}

/// Why a verified bundle is not the one that is meant.
fn misfit(spec: &UpgradeSpec, agreed: Option<BundleId>, bundle: &Bundle) -> Option<String> {
    let (name, digest, target) = (&spec.bundle, bundle.digest(), bundle.manifest().target());
    if let Some(target) = target.filter(|target| !spec.leads_to(*target)) {
        return Some(format!("its {name} leads to {target}, and not to {}", spec.version));
    }
    let mut wanted = spec.digest.clone().into_iter().chain(agreed.map(|it| it.digest.to_string()));
    let other = wanted.find(|wanted| wanted.parse() != Ok(digest))?;
    Some(format!("its {name} has the digest {digest}, and not {other}"))
}

/// The error of a command whose output is text.
fn refusal(finished: &Finished) -> Error {
    let said = finished.stderr.split_once("error: ").map_or(&*finished.stderr, |(_, error)| error);
    let kinds = [ErrorKind::Usage, ErrorKind::Untrusted, ErrorKind::Refused];
    let kind = kinds.into_iter().find(|kind| finished.code == Some(kind.exit_code().into()));
    Error::failed(said.trim()).with_kind(kind.unwrap_or(ErrorKind::Failed))
}

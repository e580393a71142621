//! `sealift-node status`. It changes nothing, and says what it can even when the API server is away.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_engine::cluster::lease;
use sealift_engine::protocol::{LEASE_DURATION, NodeView, Request};
use sealift_engine::remote::resume;
use sealift_host::Host;
use sealift_host::history::{self, Outcome, Run};
use sealift_kube::objects::Pod;
use sealift_manifests::component::Component;
use sealift_manifests::{Error, ErrorKind, NodeName, Result, Version, prints, text};
use sealift_operations::addons::record::{self, Summary};
use sealift_operations::rollback::way_back::WayBack;
use sealift_this_node::journal::{Applied, Journal, Record, VersionChange};
use sealift_this_node::{ThisNode, static_pods, store};
use serde::Serialize;
use serde_json::json;

use crate::support;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Write a support archive instead: logs, settings and state, with secrets taken out
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    node: NodeName,
    /// The oldest of this node's API server, controller manager and scheduler.
    control_plane: Option<Version>,
    /// The version in each static pod's manifest, etcd's too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    components: BTreeMap<String, Version>,
    /// The installed binary. The cluster lists the one that runs.
    kubelet: Version,
    staged: Vec<Version>,
    applied: Option<Applied>,
    unfinished: Option<VersionChange>,
    last_step: Option<Record>,
    /// Whether an installer is at work on this node now.
    running: bool,
    /// A unit goes on with the run after a boot, and has no record while it waits for the API.
    #[serde(skip)]
    resumes: bool,
    /// The latest of those that `history` lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_run: Option<LastRun>,
    /// What `rollback` would go back to.
    backup: Option<WayBack>,
    /// What `rollback --hop` can go back to, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ways_back: Vec<WayBack>,
    /// The hop whose rollback has begun and not ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    unfinished_rollback: Option<Version>,
    /// On a control-plane node whose API server answers.
    cluster: Option<ClusterStatus>,
    cluster_error: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct LastRun {
    id: String,
    operation: String,
    #[schemars(with = "String")]
    started: Timestamp,
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct ClusterStatus {
    /// The leader: the node that holds the Lease, and renews it.
    #[serde(rename = "conductor")]
    leader: Option<NodeName>,
    /// The node that holds the Lease, and has stopped renewing it.
    #[serde(rename = "silentLeader", skip_serializing_if = "Option::is_none")]
    silent_leader: Option<NodeName>,
    paused: bool,
    nodes: Vec<NodeStatus>,
    /// Those that sealift has tried to apply, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    addons: BTreeMap<String, Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addons_error: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct NodeStatus {
    name: NodeName,
    is_control_plane: bool,
    /// The versions among its API server, controller manager and scheduler, oldest first.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    control_plane: BTreeSet<Version>,
    kubelet: Option<Version>,
    ready: bool,
    cordoned: bool,
    /// For people; its wording may change.
    activity: String,
}

prints!("status": Status, crate::support::Contents);

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    match &args.report {
        Some(file) => {
            output.print(&support::write(host, file, Status::observe(host).map(|it| json!(it)))?)
        }
        None => output.print(&Status::observe(host)?),
    }
}

impl Status {
    pub fn observe(host: &Host) -> Result<Self> {
        let (node, mut journal) = (ThisNode::observe(host)?, Journal::load(host)?);
        let cluster = node.is_control_plane.then(|| cluster_status(&node)).transpose();
        let version =
            |it: Component| Some((it.to_string(), static_pods::read(host, it).ok()??.version()?));
        let ways_back = WayBack::all(host)?;
        // A command that changes the node may start and end while another holds its record open.
        let runs = Vec::from_iter(history::latest(host).take(5));
        let run = runs.iter().find(|run| run.outcome == Outcome::Running).or(runs.first());
        Ok(Self {
            running: run.is_some_and(|run| run.outcome == Outcome::Running),
            resumes: resume::is_armed(host),
            last_run: run.map(|Run { id, start, outcome, error, .. }| LastRun {
                id: id.clone(),
                operation: start.operation.clone(),
                started: start.started,
                outcome: *outcome,
                error: error.clone(),
            }),
            components: static_pods::ALL.into_iter().filter_map(version).collect(),
            control_plane: static_pods::versions(host).ok().flatten().map(|(oldest, _)| oldest),
            kubelet: node.installed_kubelet()?,
            staged: store::versions_in(host, store::DIRECTORY)?,
            applied: journal.applied,
            unfinished: journal.progress.unfinished,
            last_step: journal.history.pop(),
            backup: ways_back.last().copied(),
            ways_back,
            unfinished_rollback: journal.rollback.map(|rollback| rollback.hop),
            cluster_error: cluster.as_ref().err().map(|error| error.message.clone()),
            cluster: cluster.unwrap_or_default(),
            node: node.name,
        })
    }

    fn last_step_text(&self) -> Option<String> {
        let Record { step, started, ended, error, undone } = self.last_step.as_ref()?;
        let is_of_this_run = self.last_run.as_ref().is_some_and(|run| run.started <= *started);
        let how = match (ended, error) {
            (None, _) if self.running && is_of_this_run => format!("running since {started:.0}"),
            (None, _) => format!("began {started:.0}, and was cut off"),
            (Some(ended), None) => format!("done {ended:.0}"),
            (Some(ended), Some(error)) => format!("failed {ended:.0}: {error}"),
        };
        Some(match undone {
            true => format!("{step}: ROLLED BACK since ({how})"),
            false => format!("{step}: {how}"),
        })
    }

    /// One version only if every component has it.
    fn control_plane_text(&self) -> Option<String> {
        let oldest = self.control_plane?;
        let all = static_pods::VERSIONED.map(|it| (it, self.components.get(it.name())));
        if all.iter().all(|(_, version)| *version == Some(&oldest)) {
            return Some(oldest.to_string());
        }
        let each = all.map(|(component, version)| match version {
            Some(version) => format!("{component} {version}"),
            None => format!("{component} has no manifest"),
        });
        Some(format!("between versions: {}", text::list(each)))
    }
}

fn cluster_status(node: &ThisNode) -> Result<ClusterStatus> {
    let api = node.admin_api()?;
    let lease = lease::get(&api)?.unwrap_or_default();
    let silence = lease::renewed(&api)?.map(|time| node.host.system.now().duration_since(time));
    let is_silent = silence.is_some_and(|it| it.as_secs() > LEASE_DURATION.as_secs() as i64);
    let holder = lease.holder.map(|(name, _)| name);
    let (leader, silent_leader) = if is_silent { (None, holder) } else { (holder, None) };
    let views = NodeView::all(&api.nodes()?)?;
    let pods = api.control_plane_pods()?;
    let nodes = views.into_iter().map(|view| NodeStatus {
        control_plane: (pods.iter())
            .filter(|pod| {
                pod.spec.node_name == view.name.as_str() && static_pods::is_versioned(pod)
            })
            .filter_map(Pod::version)
            .collect(),
        activity: activity(&view, leader.is_some()),
        name: view.name,
        is_control_plane: view.is_control_plane,
        kubelet: view.kubelet,
        ready: view.ready,
        cordoned: view.unschedulable,
    });
    let addons = record::summaries(&api);
    Ok(ClusterStatus {
        nodes: nodes.collect(),
        leader,
        silent_leader,
        paused: lease.paused,
        addons_error: addons.as_ref().err().map(|error| error.message.clone()),
        addons: addons.unwrap_or_default(),
    })
}

fn activity(view: &NodeView, has_leader: bool) -> String {
    let Some(report) = &view.report else { return "-".to_owned() };
    let order = view.order.as_ref().filter(|order| order.session == report.session);
    let answer = report.answer.as_ref();
    if let Some(error) = answer.and_then(|answer| answer.error.as_ref()) {
        return format!("failed: {}", error.message.lines().next().unwrap_or_default());
    }
    match order
        .filter(|order| answer.is_none_or(|answer| answer.id != order.id))
        .map(|order| &order.request)
    {
        Some(Request::End { error: None }) => "done".to_owned(),
        Some(Request::End { error: Some(error) }) if error.kind == ErrorKind::Stopped => {
            "stopped".to_owned()
        }
        Some(Request::End { error: Some(_) }) => "the run failed".to_owned(),
        Some(Request::Do(step)) if !has_leader => format!("no leader; was told: {step}"),
        _ if !has_leader => "no leader".to_owned(),
        Some(Request::Check) => "preflight".to_owned(),
        Some(Request::Do(step)) => step.to_string(),
        None | Some(Request::Wait) if view.cordon.is_some() => "draining".to_owned(),
        None | Some(Request::Wait) => "waiting for its turn".to_owned(),
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, value: Option<String>| {
            value.map_or(Ok(()), |value| writeln!(f, "{label:14} {value}"))
        };
        row("Node", Some(self.node.to_string()))?;
        row("Control plane", self.control_plane_text())?;
        row("etcd", self.components.get(Component::Etcd.name()).map(Version::to_string))?;
        row("Kubelet", Some(self.kubelet.to_string()))?;
        row("Staged", (!self.staged.is_empty()).then(|| text::list(&self.staged)))?;
        row(
            "Last bundle",
            self.applied.as_ref().map(|applied| format!("{} {}", applied.name, applied.version)),
        )?;
        let run = self.last_run.as_ref();
        row(
            "Last run",
            run.map(|it| {
                format!("{}: {} (`sealift-node history {}`)", it.operation, it.outcome, it.id)
            }),
        )?;
        let error = run.and_then(|run| run.error.as_ref());
        row("Cause", error.map(|it| it.message.replace('\n', "\n               ")))?;
        row("Next", error.and_then(|it| it.hint.clone()))?;
        row("Last step", self.last_step_text())?;
        let unfinished = |what: String, next| match self.running {
            true => format!("{what}; an installer is running"),
            false => format!("{what}; no installer is running here, so {next}"),
        };
        let upgrade = match self.resumes {
            true => {
                "see `systemctl status sealift-upgrade`, which goes on after a boot; if it has ended, run `sealift-node upgrade` again"
            }
            false => "run `sealift-node upgrade` again",
        };
        let rollback =
            "run `sealift-node rollback` again where you began it, unless it still runs there";
        row("Unfinished", self.unfinished.map(|step| unfinished(step.to_string(), upgrade)))?;
        row(
            "Unfinished",
            self.unfinished_rollback
                .map(|hop| unfinished(format!("the rollback from {hop}"), rollback)),
        )?;
        for way in self.ways_back.iter().rev() {
            row("Backup", Some(way.to_string()))?;
        }
        row("Cluster", self.cluster_error.clone())?;
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let paused = if cluster.paused { " (paused)" } else { "" };
        row("Leader", cluster.leader.as_ref().map(|name| format!("{name}{paused}")))?;
        row(
            "Leader",
            cluster.silent_leader.as_ref().map(|name| {
                format!("none: {name} was cut off while it led; run the same command again")
            }),
        )?;
        row("Addons", cluster.addons_error.clone())?;
        for (name, summary) in &cluster.addons {
            row("Addon", Some(format!("{name}: {summary}")))?;
        }

        let width = cluster.nodes.iter().map(|node| node.name.as_str().len()).fold(4, usize::max);
        writeln!(
            f,
            "\n{:width$}  {:13}  {:17}  {:9}  {:17}  UPGRADE",
            "NODE", "ROLE", "CONTROL PLANE", "KUBELET", "STATE"
        )?;
        for node in &cluster.nodes {
            let role = if node.is_control_plane { "control plane" } else { "worker" };
            let state = format!(
                "{}{}",
                if node.ready { "Ready" } else { "NotReady" },
                if node.cordoned { ",cordoned" } else { "" }
            );
            let kubelet = node.kubelet.map(|version| version.to_string()).unwrap_or_default();
            writeln!(
                f,
                "{:width$}  {role:13}  {:17}  {kubelet:9}  {state:17}  {}",
                node.name,
                text::list(&node.control_plane),
                node.activity
            )?;
        }
        Ok(())
    }
}

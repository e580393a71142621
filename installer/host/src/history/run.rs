//! One run of a command that changed this node: the facts that it wrote, and their sum.

use std::collections::BTreeMap;
use std::env;

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_manifests::{Digest, Error, ErrorKind, NodeName, Version};
use serde::{Deserialize, Serialize};

/// A command that somebody gave.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    /// The user behind sudo, if there is one.
    pub user: String,
    pub host: String,
    pub command: String,
}

impl Origin {
    /// Holds the JSON of the command that has started this one, over ssh or in a unit.
    pub const VARIABLE: &str = "SEALIFT_STARTED_BY";

    pub fn of_this_process() -> Self {
        let user = ["SUDO_USER", "LOGNAME", "USER"].into_iter().find_map(|it| env::var(it).ok());
        let words = Vec::from_iter(env::args_os().map(|it| it.to_string_lossy().into_owned()));
        Self {
            user: user.unwrap_or_else(|| match rustix::process::getuid().as_raw() {
                0 => "root".into(),
                uid => format!("uid {uid}"),
            }),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            command: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        }
    }

    /// The command that began it all, which may be this one.
    pub fn first() -> Self {
        let given = env::var(Self::VARIABLE).ok().and_then(|it| serde_json::from_str(&it).ok());
        given.unwrap_or_else(Self::of_this_process)
    }

    /// The value of [`Self::VARIABLE`] for an installer that this one starts.
    pub fn to_pass_on() -> String {
        serde_json::json!(Self::first()).to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// The subcommand, such as `config apply`.
    pub operation: String,
    /// With `--cluster`, this is the command that was typed, on whichever node.
    pub started_by: Origin,
    /// What ran on this node.
    pub command: String,
    /// The release of sealift-node.
    pub installer: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UsedBundle {
    pub name: String,
    pub version: String,
    /// Of its manifest.
    pub digest: Digest,
    /// The fingerprints of the trusted keys that signed it.
    pub signers: Vec<String>,
}

/// A preflight finding that the run went on despite.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    pub check: String,
    pub node: Option<NodeName>,
    pub message: String,
}

/// What a node runs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    /// The oldest of its API server, controller manager and scheduler.
    pub control_plane: Option<Version>,
    pub etcd: Option<Version>,
    pub kubelet: Option<Version>,
    pub runtime: Option<String>,
    pub kernel: Option<String>,
}

pub type Nodes = BTreeMap<NodeName, Versions>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DoneStep {
    pub node: NodeName,
    /// As in a plan's JSON.
    pub name: String,
    /// For people; its wording may change.
    pub title: String,
    #[schemars(with = "String")]
    pub ended: Timestamp,
    pub seconds: u64,
    pub error: Option<String>,
}

/// One line of a record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    Bundle(UsedBundle),
    /// As it was shown.
    Plan(String),
    Accepted(Accepted),
    Before(Nodes),
    After(Nodes),
    Step(DoneStep),
    /// For how many seconds the only API server was away.
    ApiAway(u64),
    /// The installer is about to end with its node, and another goes on after the boot.
    Rebooting,
    End {
        ended: Timestamp,
        error: Option<Error>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Running,
    /// Its installer was killed, or the node lost power.
    CutOff,
    /// The node rebooted as a step of it, and the next run is its continuation.
    Rebooted,
    Succeeded,
    /// By `--finish-by`.
    Stopped,
    Refused,
    Failed,
}

/// One run of a command that changed this node, or was about to.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// What `history` takes.
    pub id: String,
    #[serde(flatten)]
    pub start: Start,
    #[schemars(with = "Option<String>")]
    pub ended: Option<Timestamp>,
    pub outcome: Outcome,
    pub error: Option<Error>,
    pub bundle: Option<UsedBundle>,
    /// As it was shown. A worker has none.
    pub plan: Option<String>,
    pub accepted: Vec<Accepted>,
    /// Every node, if this one could ask the API server as its administrator. Otherwise only itself.
    pub before: Nodes,
    pub after: Nodes,
    /// All nodes' steps if this one was the leader. Otherwise its own.
    pub steps: Vec<DoneStep>,
    /// The seconds of each restart of the only API server.
    pub api_away: Vec<u64>,
}

impl Run {
    pub fn new(id: String, start: Start) -> Self {
        Self {
            id,
            start,
            ended: None,
            outcome: Outcome::Running,
            error: None,
            bundle: None,
            plan: None,
            accepted: Vec::new(),
            before: Nodes::new(),
            after: Nodes::new(),
            steps: Vec::new(),
            api_away: Vec::new(),
        }
    }

    pub fn add(&mut self, fact: Fact) {
        match fact {
            Fact::Bundle(bundle) => self.bundle = Some(bundle),
            Fact::Plan(plan) => self.plan.get_or_insert_default().push_str(&plan),
            Fact::Accepted(finding) if self.accepted.contains(&finding) => {}
            Fact::Accepted(finding) => self.accepted.push(finding),
            Fact::Before(nodes) if self.before.is_empty() => self.before = nodes,
            Fact::Before(_) => {}
            Fact::After(nodes) => self.after = nodes,
            Fact::Step(step) => self.steps.push(step),
            Fact::ApiAway(seconds) => self.api_away.push(seconds),
            Fact::Rebooting => self.outcome = Outcome::Rebooted,
            Fact::End { ended, error } => {
                self.outcome = match error.as_ref().map(|error| error.kind) {
                    None => Outcome::Succeeded,
                    Some(ErrorKind::Stopped) => Outcome::Stopped,
                    Some(kind) if kind != ErrorKind::Failed && self.steps.is_empty() => {
                        Outcome::Refused
                    }
                    Some(_) => Outcome::Failed,
                };
                (self.ended, self.error) = (Some(ended), error);
            }
        }
    }
}

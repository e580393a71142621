//! What a preflight check reports.

use std::fmt;

use schemars::JsonSchema;
use sealift_host::Host;
use sealift_host::history::{Accepted, Fact};
use sealift_manifests::{Digest, Error, NodeName, Result, text};
use serde::{Deserialize, Serialize};

/// Skipping this check also leaves out the workers that it would name.
pub const NODES_READY: &str = "nodes-ready";

/// One reason not to begin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// The name that `--skip-check` takes.
    pub check: String,
    /// What `--skip-check` takes to accept only this finding. Some checks can only be skipped whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub node: Option<NodeName>,
    pub message: String,
    pub remedy: String,
    /// The check could not run. That is not a pass.
    pub unchecked: bool,
    /// It often passes by itself, as after a restart, so `upgrade` looks again for a while.
    pub transient: bool,
    /// `--skip-check` names it, so it goes into the run's record and stops nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepted: bool,
}

impl Finding {
    /// The runner fills in the check's name, and the node of a node's check.
    pub fn new(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            check: String::new(),
            id: None,
            accepted: false,
            node: None,
            message: message.into(),
            remedy: remedy.into(),
            unchecked: false,
            transient: false,
        }
    }

    /// The error's hint is the remedy.
    pub fn of(error: Error) -> Self {
        Self::new(error.message, error.hint.unwrap_or_default())
    }

    pub fn could_not_check(check: &str, error: Error) -> Self {
        let remedy = error
            .hint
            .unwrap_or_else(|| "remove the cause, then run the same command again".to_owned());
        Self {
            check: check.to_owned(),
            unchecked: true,
            transient: true,
            ..Self::new(error.message, remedy)
        }
    }

    /// For one object that a check could not judge, while it could judge others.
    pub fn unchecked(self) -> Self {
        Self { unchecked: true, ..self }
    }

    pub fn named(self, check: &str) -> Self {
        Self { check: check.to_owned(), ..self }
    }

    pub fn on(self, node: &NodeName) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    pub fn transient(self) -> Self {
        Self { transient: true, ..self }
    }

    /// The ID leaves out the message's plain numbers, such as free bytes, so that it holds from
    /// `plan` to the window.
    pub fn identified(self) -> Self {
        let words = self.message.split_whitespace().filter(|it| it.contains(char::is_alphabetic));
        let digest = Digest::of_json(&(&self.node, Vec::from_iter(words)));
        self.identified_by(digest)
    }

    pub fn identified_by(self, subject: Digest) -> Self {
        Self { id: Some(format!("{}/{}", self.check, &subject.hex()[..6])), ..self }
    }

    /// For a finding that no leader hears of.
    pub fn record_as_accepted(&self, host: &Host) {
        host.system.record(Fact::Accepted(self.for_the_record()));
    }

    pub fn for_the_record(&self) -> Accepted {
        Accepted {
            check: self.check.clone(),
            node: self.node.clone(),
            message: self.message.clone(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = self.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
        let unchecked = if self.unchecked { "could not check: " } else { "" };
        writeln!(
            f,
            "  [{}] {node}{unchecked}{}",
            self.check,
            self.message.trim_end().replace('\n', "\n        ")
        )?;
        writeln!(f, "      remedy: {}", self.remedy)?;
        self.id.iter().try_for_each(|id| writeln!(f, "      id: {id}"))
    }
}

/// The error that lists every finding.
pub fn refusal(findings: &[Finding]) -> Error {
    let listed: String = findings.iter().map(Finding::to_string).collect();
    Error::refused(format!(
        "preflight has {}:\n{}",
        text::count(findings.len(), "finding"),
        listed.trim_end()
    ))
    .hint("apply each remedy, then run the same command again")
}

/// For findings that have been printed already: the refusal only counts them.
pub fn refuse_if_any(findings: &[Finding]) -> Result<()> {
    let message = format!("preflight has {}", text::count(findings.len(), "finding"));
    if findings.is_empty() { Ok(()) } else { Err(Error { message, ..refusal(&[]) }) }
}

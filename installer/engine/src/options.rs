//! The operator's choices that hold for any operation.

use std::time::Duration;

use jiff::Timestamp;
use sealift_host::flags::duration;

use crate::finding::{Finding, NODES_READY};

#[derive(Debug, Clone)]
pub struct RunOptions {
    /// The longest wait for a node to join, for one step, or for the API server.
    pub timeout: Duration,
    pub health_timeout: Duration,
    pub skipped: Skipped,
    pub drain: DrainOptions,
    /// No work begins that is not expected to end by then.
    pub finish_by: Option<Timestamp>,
}

impl RunOptions {
    /// With no check skipped, and the default drains.
    pub fn new(timeout: Duration, health_timeout: Duration) -> Self {
        Self {
            timeout,
            health_timeout,
            skipped: Skipped::default(),
            drain: clap::Parser::parse_from([""]),
            finish_by: None,
        }
    }
}

/// The checks whose findings the operator accepts.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Skipped {
    /// Go on despite the finding with this ID, or all findings of this check; may be repeated. The
    /// run's record lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub skip_check: Vec<String>,
}

impl Skipped {
    pub fn contains(&self, name: &str) -> bool {
        self.skip_check.iter().any(|skipped| skipped == name)
    }

    /// Skipping the check for nodes that are not Ready means going on without such workers.
    pub fn leaves_unready_workers(&self) -> bool {
        self.contains(NODES_READY)
    }

    pub fn accepts(&self, finding: &Finding) -> bool {
        finding.accepted || finding.id.iter().chain([&finding.check]).any(|it| self.contains(it))
    }

    pub fn mark(&self, finding: Finding) -> Finding {
        Finding { accepted: self.accepts(&finding), ..finding }
    }

    /// The findings that it accepts, and the others.
    pub fn split(&self, findings: Vec<Finding>) -> (Vec<Finding>, Vec<Finding>) {
        findings.into_iter().partition(|finding| self.accepts(finding))
    }

    pub fn remove_from(&self, findings: Vec<Finding>) -> Vec<Finding> {
        self.split(findings).1
    }
}

#[derive(Debug, Clone, clap::Parser)]
#[command(next_help_heading = "Draining")]
pub struct DrainOptions {
    /// How long one node's drain may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub drain_timeout: Duration,
    /// Give each pod this long to end, instead of its own grace period
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub drain_grace_period: Option<Duration>,
    /// Evict pods that have emptyDir volumes, and lose that data
    #[arg(long)]
    pub delete_emptydir_data: bool,
    /// Evict pods that no controller would make again
    #[arg(long)]
    pub delete_bare_pods: bool,
}

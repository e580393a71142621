//! The operator's choices that hold for any operation.

use std::time::Duration;

use sealift_host::flags::duration;

use crate::finding::{Finding, NODES_READY};

#[derive(Debug, Clone)]
pub struct RunOptions {
    /// The longest wait for a node to join, for one step, or for the API server.
    pub timeout: Duration,
    pub health_timeout: Duration,
    pub skipped: Skipped,
    pub drain: DrainOptions,
}

impl RunOptions {
    /// With no check skipped, and the default drains.
    pub fn new(timeout: Duration, health_timeout: Duration) -> Self {
        Self {
            timeout,
            health_timeout,
            skipped: Skipped::default(),
            drain: clap::Parser::parse_from([""]),
        }
    }
}

/// The checks whose findings the operator accepts.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Skipped {
    /// Accept the findings of this preflight check; may be repeated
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

    pub fn remove_from(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        findings.retain(|finding| !self.contains(&finding.check));
        findings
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

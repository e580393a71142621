//! The real cluster, as a conductor sees and handles it.

mod drain;
mod events;
pub mod health;
pub mod lease;
pub mod observe;

pub use drain::DrainOptions;
use sealift_manifests::{NodeName, Result, Version};

use crate::{
    job::Job,
    kube::{ApiError, Kubectl, NodeWatch},
    plan::Plan,
    preflight::{self, Finding},
    protocol::{Cluster, Lease, Nodes},
};

/// The cluster behind this control plane's `admin.conf`.
pub struct LiveCluster<'a> {
    job: &'a Job<'a>,
    api: Kubectl,
    watch: NodeWatch,
    drains: drain::Drains,
}

impl<'a> LiveCluster<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self> {
        let (host, api) = (&job.node.host, job.node.admin_api()?);
        let drains = drain::Drains::new(host, &api, &job.options.drain);
        Ok(Self { job, watch: NodeWatch::new(host, &api, None), drains, api })
    }
}

impl Cluster for LiveCluster<'_> {
    fn nodes(&mut self) -> &mut dyn Nodes {
        &mut self.watch
    }

    fn lease(&mut self) -> Result<Option<Lease>, ApiError> {
        lease::get(&self.api)
    }

    fn put_lease(&mut self, lease: &Lease) -> Result<(), ApiError> {
        lease::put(&self.api, lease, self.job.node.host.system.now())
    }

    fn plan(&mut self) -> Result<Plan> {
        Ok(self.job.outlook()?.plan)
    }

    fn findings(&mut self, _: &Plan) -> Vec<Finding> {
        match self.job.outlook() {
            Ok(outlook) => preflight::of_cluster(self.job, &outlook, &self.api),
            Err(error) => vec![Finding::could_not_check("cluster", error)],
        }
    }

    fn drain(&mut self, node: &NodeName) -> Option<Result<()>> {
        self.drains.poll(node)
    }

    fn stop_drains(&mut self) {
        self.drains.stop();
    }

    fn health(&mut self, plan: &Plan, version: Version) -> Result<()> {
        health::check(self.job, plan, version)
    }

    fn say(&mut self, line: &str) {
        self.job.node.host.say(line);
    }

    fn announce(&mut self, node: &NodeName, outcome: &Result<String>) {
        match outcome {
            Ok(line) => self.say(&format!("{node}: {line}")),
            Err(error) => self.say(&format!(
                "{node}: FAILED: {}",
                error.message.lines().next().unwrap_or_default()
            )),
        }
        events::record(&self.api, &self.job.node, node, outcome);
    }
}

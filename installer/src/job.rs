//! One installer's job: this node, a verified bundle and the operator's choices.

use std::{collections::BTreeSet, sync::Mutex};

use sealift_bundle::{Bundle, parallel};
use sealift_manifests::{Digest, Error, NodeName, Result, Version, kubeadm::ClusterConfiguration};

use crate::{
    addons,
    cluster::{health, observe, workloads},
    host::Host,
    journal::Journal,
    kube::objects::Node,
    kubeadm_addons,
    node::{ThisNode, static_pods},
    operation::Operation,
    options::Options,
    plan::{self, ClusterState, Plan, Progress, Rollout, Step},
    preflight::{self, Finding},
    protocol::NodeView,
    steps,
};

pub struct Job<'a> {
    pub node: ThisNode,
    pub bundle: &'a Bundle,
    pub options: &'a Options,
    pub forecasts: addons::Forecasts,
    /// Behind the plan that the conductor was given last.
    planned: Mutex<Option<Outlook>>,
}

/// What was observed, and the plan that follows from it.
pub struct Outlook {
    pub config: ClusterConfiguration,
    pub cluster: ClusterState,
    /// Every Node in `cluster`, as the API server gave it.
    pub nodes: Vec<Node>,
    pub plan: Plan,
}

impl<'a> Job<'a> {
    pub fn new(host: &Host, bundle: &'a Bundle, options: &'a Options) -> Result<Self> {
        Ok(Self {
            node: ThisNode::for_bundle(host, bundle)?,
            bundle,
            options,
            forecasts: Default::default(),
            planned: Mutex::default(),
        })
    }

    pub fn target(&self) -> Version {
        self.bundle.manifest().target()
    }

    /// Observes and plans: the whole cluster on a control plane, this node's part on a worker.
    pub fn outlook(&self) -> Result<Outlook> {
        if !self.node.is_control_plane {
            return self.own_outlook();
        }
        let (api, options) = (self.node.admin_api()?, self.options);
        let config = api.cluster_configuration()?;
        let nodes = api.nodes()?;
        let pods = api.control_plane_pods()?;
        let states = observe::node_states(&nodes, &pods)?;
        let only = match &options.selector {
            Some(selector) => Some(api.node_names(selector)?),
            None => options.control_planes_only.then(BTreeSet::new),
        };
        let rollout = Rollout {
            max_unavailable: options.max_unavailable,
            only,
            canaries: options.canary.iter().cloned().collect(),
            drain_once: options.drain_once,
            skip_not_ready: options.skips_unready_workers(),
            applier: Some(self.node.name.clone()),
        };
        let mut cluster = ClusterState::new(config.version()?, states);
        cluster.etcd = observe::stacked_etcd(&config, &cluster.nodes, &pods);
        cluster.can_drain_early = preflight::pod_images::can_drain_early(&api, &nodes, &cluster)?;
        cluster.addons = addons::states(&api, self.bundle.manifest())?;
        cluster.kubeadm_addons_owed =
            kubeadm_addons::are_owed(self, &config, cluster.control_plane_floor())?;
        self.outlook_for(config, nodes, cluster, &rollout)
    }

    /// Observes and plans this node alone, with the kubelet's credentials.
    pub fn own_outlook(&self) -> Result<Outlook> {
        let api = self.node.kubelet_api();
        let (config, node) = parallel::both(
            self.node.host.system.threads(),
            || api.cluster_configuration(),
            || api.node(&self.node.name),
        );
        let (config, node) = (config?, node?);
        let state =
            observe::node_state(NodeView::of(&node)?, static_pods::versions(&self.node.host)?)?;
        let cluster = ClusterState::new(config.version()?, vec![state]);
        self.outlook_for(
            config,
            vec![node],
            cluster,
            &Rollout { drain_once: self.options.drain_once, ..Rollout::default() },
        )
    }

    fn outlook_for(
        &self,
        config: ClusterConfiguration,
        nodes: Vec<Node>,
        mut cluster: ClusterState,
        rollout: &Rollout,
    ) -> Result<Outlook> {
        // The journal is newer than the report that this node last published.
        if let Some(own) = cluster.nodes.iter_mut().find(|state| state.name == self.node.name) {
            // But a conductor waits for this node until the report says that it has the images.
            let Progress { addon_images, configuration, .. } = own.progress;
            let journal = Journal::load(&self.node.host)?.progress;
            own.progress = Progress { addon_images, configuration, ..journal };
        }
        cluster.configuration =
            crate::config::upgrade::owed(self, &nodes, &cluster, rollout.applier.is_some())?;
        let plan = plan::make(self.bundle.manifest(), &cluster, rollout)?;
        Ok(Outlook { config, cluster, nodes, plan })
    }
}

impl Operation for Job<'_> {
    fn node(&self) -> &ThisNode {
        &self.node
    }

    fn options(&self) -> &Options {
        self.options
    }

    fn command(&self) -> &'static str {
        "upgrade"
    }

    fn id(&self) -> Digest {
        self.bundle.digest()
    }

    fn plan(&self) -> Result<Plan> {
        let outlook = self.outlook()?;
        Ok(self.planned.lock().expect("no holder panics").insert(outlook).plan.clone())
    }

    fn cluster_findings(&self) -> Vec<Finding> {
        let planned = self.planned.lock().expect("no holder panics");
        let outlook = planned.as_ref().expect("findings are for a plan");
        match self.node.admin_api() {
            Ok(api) => preflight::of_cluster(self, outlook, &api),
            Err(error) => vec![Finding::could_not_check("cluster", error)],
        }
    }

    fn node_findings(&self) -> Result<Vec<Finding>> {
        preflight::of_node(self)
    }

    fn begin(&self) -> Result<()> {
        workloads::begin(self)
    }

    fn check_drain(&self, node: &NodeName) -> Result<()> {
        workloads::check_drain(self, node)
    }

    fn has_begun(&self) -> Result<bool> {
        crate::backup::upgrade_has_begun(&self.node.host)
    }

    fn run(&self, step: Step) -> Result<()> {
        steps::run(self, step)
    }

    fn health(&self, plan: &Plan, version: Version) -> Result<()> {
        health::check(&self.node, self.options, plan, version)?;
        let config = self.node.admin_api()?.cluster_configuration()?;
        match kubeadm_addons::unfinished(self, &config, version)?.first() {
            None => workloads::check(self),
            Some(addon) => Err(Error::failed(format!(
                "{} has not been updated for {version}",
                addon.component
            ))),
        }
    }
}

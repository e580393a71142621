//! One installer's job: this node, a verified bundle and the operator's choices.

use std::collections::BTreeSet;

use sealift_bundle::Bundle;
use sealift_manifests::{Result, Version, kubeadm::ClusterConfiguration};

use crate::{
    addons,
    cluster::observe,
    host::Host,
    journal::Journal,
    kube::objects::Node,
    kubeadm_addons,
    node::{ThisNode, static_pods},
    options::Options,
    plan::{self, ClusterState, Plan, Progress, Rollout},
    protocol::NodeView,
};

pub struct Job<'a> {
    pub node: ThisNode,
    pub bundle: &'a Bundle,
    pub options: &'a Options,
    pub forecasts: addons::Forecasts,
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
        let states = observe::node_states(&nodes, &api.control_plane_pods()?)?;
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
        cluster.addons = addons::states(&api, self.bundle.manifest())?;
        cluster.kubeadm_addons_owed =
            kubeadm_addons::are_owed(self, &config, cluster.control_plane_floor())?;
        self.plan(config, nodes, cluster, &rollout)
    }

    /// Observes and plans this node alone, with the kubelet's credentials.
    pub fn own_outlook(&self) -> Result<Outlook> {
        let api = self.node.kubelet_api();
        let (config, node) = (api.cluster_configuration()?, api.node(&self.node.name)?);
        let state =
            observe::node_state(NodeView::of(&node)?, static_pods::versions(&self.node.host)?)?;
        let cluster = ClusterState::new(config.version()?, vec![state]);
        self.plan(
            config,
            vec![node],
            cluster,
            &Rollout { drain_once: self.options.drain_once, ..Rollout::default() },
        )
    }

    fn plan(
        &self,
        config: ClusterConfiguration,
        nodes: Vec<Node>,
        mut cluster: ClusterState,
        rollout: &Rollout,
    ) -> Result<Outlook> {
        // The journal is newer than the report that this node last published.
        if let Some(own) = cluster.nodes.iter_mut().find(|state| state.name == self.node.name) {
            // But a conductor waits for this node until the report says that it has the images.
            let addon_images = own.progress.addon_images;
            own.progress = Progress { addon_images, ..Journal::load(&self.node.host)?.progress };
        }
        let plan = plan::make(self.bundle.manifest(), &cluster, rollout)?;
        Ok(Outlook { config, cluster, nodes, plan })
    }
}

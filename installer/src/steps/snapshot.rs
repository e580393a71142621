//! The etcd snapshot before a hop.

use std::{net::IpAddr, path::Path};

use jiff::Timestamp;
use sealift_manifests::{Digest, Error, IoContext, NodeName, Result, Version, manifest::Component};
use serde::{Deserialize, Serialize};

use crate::{
    backup,
    host::Host,
    job::Job,
    kube::objects::{Node, Pod},
    node::{
        ThisNode,
        etcd::{Etcd, Member, Revisions},
        runtime::Runtime,
        static_pods,
    },
    protocol::NodeView,
    record, store,
};

const FORMAT: u32 = 1;
pub const DATA: &str = "etcd.db";
pub const RECORD: &str = "etcd.json";
const KEYS: &str = "etcd.keys";

/// `etcd.json`, beside `etcd.db`: what a restore on any member needs to know. It is written last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    format: u32,
    pub hop: Version,
    pub taken: Timestamp,
    pub digest: Digest,
    /// Empty for an external etcd that would not list them.
    pub members: Vec<Member>,
    /// Whom a rollback must reach, when there may be no API server to ask.
    pub nodes: Vec<KnownNode>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownNode {
    pub name: NodeName,
    pub address: Option<IpAddr>,
    pub control_plane: bool,
}

impl KnownNode {
    pub fn all(nodes: &[Node]) -> Result<Vec<Self>> {
        let known = |node: &Node| {
            NodeView::of(node).map(|view| Self {
                name: view.name,
                address: node.internal_ip(),
                control_plane: view.is_control_plane,
            })
        };
        nodes.iter().map(known).collect()
    }
}

impl Snapshot {
    /// The keys as they were just before the snapshot in `folder`.
    pub fn revisions(host: &Host, folder: &Path) -> Result<Revisions> {
        let path = folder.join(KEYS);
        let file = std::fs::File::open(host.path(&path)).at("read", &path)?;
        serde_json::from_reader(std::io::BufReader::new(file)).map_err(Into::into).at("read", &path)
    }

    /// Reads the record of the snapshot in `folder`.
    pub fn load(host: &Host, folder: &Path) -> Result<Option<Self>> {
        record::read(host, folder.join(RECORD), FORMAT)
    }
}

pub fn run(job: &Job, hop: Version) -> Result<()> {
    let (node, host) = (&job.node, &job.node.host);
    // An order to snapshot comes only before the hop has begun, so whatever is here is stale.
    backup::remove(host, hop)?;
    let folder = backup::folder(hop);
    sealift_bundle::durable::create_dir(&host.path(&folder))?;

    let image = match static_pods::read(host, Component::Etcd)?.and_then(|pod| pod.image()) {
        Some(image) => image,
        None => node
            .kubelet_api()
            .cluster_configuration()?
            .image(store::hop(job.bundle, hop)?, Component::Etcd)?,
    };
    let (etcd, file) = (Etcd::of(node)?, folder.join(DATA));
    host.wait_until("etcd", job.options.health_timeout, || etcd.all_healthy())?;
    let nodes = KnownNode::all(&node.admin_api()?.nodes()?)?;
    let members = etcd.members().or_else(|_| stacked_members(node))?;
    // Without the keys a rollback still works, but cannot list what it would lose.
    if let Ok(revisions) = etcd.revisions() {
        record::write(host, folder.join(KEYS), &revisions)?;
    }
    let taken = host.system.now();
    etcd.snapshot(&Runtime::find(host)?, &image, &file)?;
    let digest = host
        .digest(&file)
        .ok_or_else(|| Error::failed(format!("etcdctl left no snapshot at {}", file.display())))?;
    record::write(
        host,
        folder.join(RECORD),
        &Snapshot { format: FORMAT, hop, taken, digest, members, nodes },
    )
}

/// The members as their pods describe them, for an etcd whose JSON gateway is off.
fn stacked_members(node: &ThisNode) -> Result<Vec<Member>> {
    let pods = node.admin_api()?.control_plane_pods()?;
    let member = |pod: &Pod| {
        let urls = |flag| pod.flag(flag).map(|urls| urls.split(',').map(Into::into).collect());
        Some(Member {
            name: pod.flag("name")?.into(),
            peer_urls: urls("initial-advertise-peer-urls")?,
            client_urls: urls("advertise-client-urls")?,
        })
    };
    Ok(pods.iter().filter(|pod| pod.is_static(Component::Etcd)).filter_map(member).collect())
}

//! The etcd snapshot before a hop. It counts only once it has been restored on trial.

use std::{net::IpAddr, path::Path};

use jiff::Timestamp;
use sealift_manifests::{
    Digest, Error, ImageRef, IoContext, NodeName, Result, Version, manifest::Component,
};
use serde::{Deserialize, Serialize};

use crate::{
    backup,
    host::Host,
    images,
    job::Job,
    kube::objects::{Node, Pod},
    node::{
        ThisNode,
        etcd::{Etcd, Member, Revisions},
        runtime::Runtime,
        static_pods,
    },
    protocol::NodeView,
    record,
    rollback::{member, restore_tool},
    store,
};

const FORMAT: u32 = 1;
pub const DATA: &str = "etcd.db";
pub const RECORD: &str = "etcd.json";
const KEYS: &str = "etcd.keys";
const TRIAL: &str = "trial-restore";
/// Revisions jump this far and count as compacted, so that every cache in the cluster lists anew.
const REVISION_BUMP: u64 = 1_000_000_000;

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
    /// How many hops of the bundle come after this one.
    #[serde(default, rename = "laterHops")]
    later_hops: u64,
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
    /// An earlier snapshot may be restored after a later one, and revisions must rise even then.
    pub fn revision_bump(&self) -> u64 {
        REVISION_BUMP * (1 + 10 * self.later_hops)
    }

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

    let stacked = static_pods::read(host, Component::Etcd)?;
    let image = match stacked.as_ref().and_then(Pod::image) {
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
    let runtime = Runtime::find(host)?;
    etcd.snapshot(&runtime, &image, &file)?;
    let digest = host
        .digest(&file)
        .ok_or_else(|| Error::failed(format!("etcdctl left no snapshot at {}", file.display())))?;
    let later_hops = job.bundle.manifest().hops.iter().filter(|it| it.version > hop).count() as u64;
    let snapshot = Snapshot { format: FORMAT, hop, taken, digest, members, nodes, later_hops };
    // External etcd is restored by its operator, with its own programs.
    if let Some(pod) = stacked {
        let enters_a_minor =
            static_pods::versions(host)?.is_some_and(|(it, _)| it.series() < job.target().series());
        match try_restoring(job, &runtime, &image, &pod, &snapshot) {
            Err(error) if enters_a_minor => {
                return Err(error.about(format!("there would be no way back from {hop}")));
            }
            Err(error) => host.say(format!(
                "a rollback within a minor restores no snapshot, so this does not stop the hop: {error}"
            )),
            Ok(()) => {}
        }
    }
    record::write(host, folder.join(RECORD), &snapshot)
}

/// Restores the snapshot as a rollback would, into a directory that is then removed.
fn try_restoring(
    job: &Job,
    runtime: &Runtime,
    image: &ImageRef,
    pod: &Pod,
    snapshot: &Snapshot,
) -> Result<()> {
    let (host, folder) = (&job.node.host, backup::folder(snapshot.hop));
    let (file, trial) = (folder.join(DATA), folder.join(TRIAL));
    let mut arguments = member::identity_arguments(pod, snapshot).unwrap_or_default();
    arguments.extend(member::bump_arguments(snapshot));
    let tool = restore_tool::restore(host, runtime, image, (&file, &trial), &arguments)?;
    host.remove(trial)?;
    host.say(format!("the snapshot was restored on trial, with {tool}"));
    runtime.pin_if_loose([&tool], &images::owner(job.bundle.manifest()))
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

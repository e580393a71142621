//! The etcd snapshot before a hop.

use std::path::PathBuf;

use jiff::Timestamp;
use sealift_manifests::{Digest, Error, Result, Version, manifest::Component};
use serde::{Deserialize, Serialize};

use crate::{
    backup,
    host::Host,
    job::Job,
    journal::{parse_record, write_record},
    node::{
        containerd::Containerd,
        etcd::{Etcd, Member},
        static_pods,
    },
    store,
};

const FORMAT: u32 = 1;
pub const DATA: &str = "etcd.db";
pub const RECORD: &str = "etcd.json";

/// `etcd.json`, beside `etcd.db`: what a restore on any member needs to know. It is written last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    format: u32,
    pub hop: Version,
    pub taken: Timestamp,
    pub digest: Digest,
    /// Empty if etcd would not list them.
    pub members: Vec<Member>,
}

impl Snapshot {
    /// Reads the record of the snapshot in `folder`.
    pub fn load(host: &Host, folder: &std::path::Path) -> Result<Option<Self>> {
        let path = folder.join(RECORD);
        host.read_if_exists(&path)?
            .map(|bytes| parse_record(&path.to_string_lossy(), FORMAT, &bytes))
            .transpose()
    }
}

pub fn run(job: &Job, hop: Version) -> Result<()> {
    let (node, host) = (&job.node, &job.node.host);
    // An order to snapshot comes only before the hop has begun, so whatever is here is stale.
    backup::remove(host, hop)?;
    let folder: PathBuf = backup::folder(hop);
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
    let taken = host.system.now();
    etcd.snapshot(&Containerd::find(host)?, &image, &file)?;
    let digest = host
        .digest(&file)
        .ok_or_else(|| Error::failed(format!("etcdctl left no snapshot at {}", file.display())))?;
    write_record(
        host,
        folder.join(RECORD),
        &Snapshot {
            format: FORMAT,
            hop,
            taken,
            digest,
            members: etcd.members().unwrap_or_default(),
        },
    )
}

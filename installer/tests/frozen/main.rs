//! Files of each released format, which every later release must open. Add to them; never change them.

use std::{fs, path::Path, sync::Arc};

use sealift_bundle::cli::TrustArgs;
use sealift_manifests::{
    Platform, Version,
    lock::Lock,
    manifest::{Binary, Component},
};
use sealift_node::{
    backup::{self, Backup, Part},
    host::{Host, RealSystem},
    journal::Journal,
    plan::Step,
    steps::snapshot::Snapshot,
};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/frozen/format-1");
const HOP: Version = Version::new(1, 34, 3);

#[test]
fn a_bundle_of_format_1_opens_with_a_trust_store_of_its_time() {
    let root = Path::new(FORMAT_1);
    let bundle = TrustArgs::default().open(&root.join("sample.sealift"), root).unwrap();
    let extracted = tempfile::tempdir().unwrap();
    sealift_bundle::extract(&bundle, extracted.path()).unwrap();
    let kubelet = fs::read_to_string(extracted.path().join("bin/v1.34.3/amd64/kubelet")).unwrap();
    assert_eq!(kubelet, "#!/bin/sh\necho kubelet v1.34.3\n");
    assert_eq!(bundle.manifest().images.len(), 8);
}

#[test]
fn a_lock_of_format_1_is_read_whole() {
    let text = fs::read_to_string(Path::new(FORMAT_1).join("sealift.lock")).unwrap();
    let lock = Lock::parse(text.as_bytes()).unwrap();
    assert!(
        lock.hops[0].has_all_images()
            && lock.hops[0].binary(Platform::Amd64, Binary::Kubelet).is_some()
    );
    assert!(lock.image(&"registry.k8s.io/busybox:1".parse().unwrap()).is_some());
}

#[test]
fn a_node_that_was_cut_off_under_format_1_is_understood() {
    let host = Host::new(FORMAT_1, Arc::new(RealSystem::default()));
    let journal = Journal::load(&host).unwrap();
    assert_eq!(
        (journal.progress.unfinished, journal.last_hop()),
        (Some(Step::UpgradeApply(HOP)), Some(HOP))
    );

    let backup = Backup::load(&host, HOP).unwrap().unwrap();
    assert_eq!(backup.control_plane, Some(Version::new(1, 33, 4)));
    assert!(
        backup.image_of(Component::Etcd).is_some()
            && backup.files_in(Part::StaticPods).count() == 4
    );

    let snapshot = Snapshot::load(&host, &backup::folder(HOP)).unwrap().unwrap();
    assert_eq!((snapshot.members.len(), snapshot.nodes.len()), (1, 2));
}

//! After a run over several minors, the way back to where it began is there, and works.

use std::collections::BTreeSet;

use sealift_bundle::testing::{Sample, image};
use sealift_host::replaced;
use sealift_manifests::component::Component;
use sealift_manifests::{ErrorKind, Version};
use sealift_node::commands::status::Status;
use sealift_this_node::etcd::snapshot::Snapshot;
use sealift_this_node::runtime::Runtime;
use sealift_this_node::{backup, static_pods};

use crate::cuts::{after_each, assert_in_state};
use crate::fake::{FakeNode, Fault};
use crate::rollback::{roll_back, stock_files, upgraded};
use crate::upgrade::{MIDDLE, START, TARGET, options};
use crate::{support, upgrade};

const TO_THE_START: &[&str] = &["--hop=1.33.4"];

fn run_bundle(node: &FakeNode, version: &str, hops: &[&str]) {
    let (media, mut sample) =
        (tempfile::tempdir().unwrap(), Sample::new(support::platform(), hops));
    sample.manifest.version = version.into();
    upgrade::run_with(node, &sample.write(&media.path().join("bundle")), &options()).unwrap();
}

fn pinned(node: &FakeNode) -> BTreeSet<String> {
    let images = Runtime::find(&node.host).unwrap().images().unwrap().into_iter();
    images.filter(|(_, record)| record.pinned).map(|(name, _)| name.to_string()).collect()
}

/// What the kubelet does when the disk fills.
fn collect_garbage(node: &FakeNode) {
    let pinned = pinned(node);
    node.machine().state.runtime.images.retain(|name, _| pinned.contains(name));
}

fn assert_is_at_the_start(node: &FakeNode, is_control_plane: bool) {
    let fresh = FakeNode::new(is_control_plane, START);
    assert_eq!(stock_files(node), stock_files(&fresh));
    assert_eq!(node.machine().kubelet, Some(START));
    if is_control_plane {
        assert_eq!(node.machine().state.cluster, fresh.machine().state.cluster);
    }
    assert_eq!(backup::hops(&node.host).unwrap(), []);
}

#[test]
fn a_run_of_two_minors_is_undone_at_once_wherever_the_power_fails() {
    for is_control_plane in [true, false] {
        let node = upgraded(is_control_plane);
        collect_garbage(&node);
        let (outcome, cuts) = node.record(|| roll_back(&node, TO_THE_START));
        assert_eq!(outcome, Ok(true));
        assert_is_at_the_start(&node, is_control_plane);

        let expected = node.end_state();
        after_each("rollback of two hops", &cuts, |node| {
            roll_back(node, TO_THE_START).unwrap();
            assert_in_state(node, &expected);
            assert_eq!(node.machine().state.restores, u32::from(is_control_plane));
        });
        for flags in [TO_THE_START, &[]] {
            assert_eq!(roll_back(&node, flags), Ok(false));
        }
        upgrade::run(&node, &options()).unwrap();
        assert_eq!(stock_files(&node), stock_files(&upgraded(is_control_plane)));
    }
}

#[test]
fn it_can_be_undone_hop_by_hop_and_revisions_still_rise() {
    let node = upgraded(true);
    let bump =
        |hop| Snapshot::load(&node.host, &backup::directory(hop)).unwrap().unwrap().revision_bump();
    assert!(bump(MIDDLE) >= 2 * bump(TARGET));
    assert_eq!(roll_back(&node, &[]), Ok(true));
    assert_eq!(roll_back(&node, TO_THE_START), Ok(true));
    assert_is_at_the_start(&node, true);
}

#[test]
fn five_minors_lead_back_to_1_29_whose_etcd_has_no_etcdutl() {
    let oldest = Version::new(1, 29, 4);
    let [node, fresh] = [(); 2].map(|()| FakeNode::new(true, oldest));
    node.machine().state.fault = Some(Fault::NoEtcdutl);
    run_bundle(&node, "1", &["1.30.3", "1.31.4", "1.32.3", "1.33.4", "1.34.3"]);
    collect_garbage(&node);
    assert_eq!(roll_back(&node, &["--hop=1.30.3"]), Ok(true));
    assert_eq!(stock_files(&node), stock_files(&fresh));
    assert_eq!(node.machine().state.cluster, fresh.machine().state.cluster);
}

#[test]
fn a_run_that_another_bundle_finished_still_leads_back_to_its_start() {
    let node = FakeNode::new(true, START);
    node.machine().state.fault = Some(Fault::KubeletRejectsFlags(TARGET));
    upgrade::run(&node, &options()).unwrap_err();
    node.machine().state.fault = None;
    run_bundle(&node, "2", &["1.34.3"]);
    assert_eq!(roll_back(&node, TO_THE_START), Ok(true));
    assert_is_at_the_start(&node, true);
}

#[test]
fn the_way_back_outlasts_a_bundle_without_a_hop_and_ends_with_the_next_run() {
    let node = upgraded(true);
    let old = Component::ALL.map(|component| image(component, START).to_string());
    run_bundle(&node, "2", &["1.34.3"]);
    assert_eq!(backup::hops(&node.host).unwrap(), [MIDDLE, TARGET]);
    assert!(pinned(&node).is_superset(&old.clone().into()), "{:?}", pinned(&node));

    run_bundle(&node, "3", &["1.34.4"]);
    assert_eq!(backup::hops(&node.host).unwrap(), [Version::new(1, 34, 4)]);
    let still = Vec::from_iter(old.iter().filter(|name| pinned(&node).contains(*name)));
    assert_eq!(still, [&image(Component::Pause, START).to_string()]);
}

#[test]
fn a_hop_without_a_backup_is_refused_with_those_that_there_are() {
    let node = upgraded(true);
    let error = roll_back(&node, &["--hop=1.32.3"]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Refused);
    assert!(
        error.hint.unwrap().contains("v1.32.3, undo the hop after it: `rollback --hop v1.33.4`")
    );
}

#[test]
fn a_rollback_that_was_cut_off_is_not_taken_for_one_of_another_hop() {
    let node = upgraded(true);
    let (_, cuts) = node.record(|| roll_back(&node, &[]));
    let stopped = cuts.iter().find(|cut| cut.label.contains("ctr tasks kill")).unwrap().boot();
    let error = roll_back(&stopped, TO_THE_START).unwrap_err();
    assert!(error.hint.unwrap().contains("--hop v1.34.3 first"));
}

#[test]
fn etcd_is_restored_by_etcdctl_or_by_a_later_image_where_its_own_lacks_etcdutl() {
    for fault in [Fault::NoEtcdutl, Fault::EtcdCannotRestore { before: MIDDLE }] {
        let node = FakeNode::new(true, START);
        node.machine().state.fault = Some(fault);
        upgrade::run(&node, &options()).unwrap();
        collect_garbage(&node);
        assert_eq!(roll_back(&node, TO_THE_START), Ok(true));
        assert_is_at_the_start(&node, true);
    }
}

#[test]
fn no_minor_begins_with_a_snapshot_that_nothing_can_restore() {
    let fault = Some(Fault::EtcdCannotRestore { before: Version::new(1, 99, 0) });
    let node = FakeNode::new(true, START);
    node.machine().state.fault = fault;
    let error = upgrade::run(&node, &options()).unwrap_err();
    assert!(error.message.starts_with("there would be no way back from v1.33.4"), "{error}");
    assert!(error.message.contains("etcdctl of registry.k8s.io/etcd:3.5.34-0"), "{error}");
    assert_eq!(stock_files(&node), stock_files(&FakeNode::new(true, START)));

    let within_a_minor = FakeNode::new(true, Version::new(1, 34, 0));
    within_a_minor.machine().state.fault = fault;
    upgrade::run(&within_a_minor, &options()).unwrap();
}

#[test]
fn a_rollback_keeps_a_copy_of_what_was_edited_since_the_upgrade() {
    let node = upgraded(false);
    node.machine().put("/var/lib/kubelet/config.yaml", "maxPods: 7\n");
    assert_eq!(roll_back(&node, &[]), Ok(true));
    let copy = node.machine().read(format!("{}/var/lib/kubelet/config.yaml", replaced::DIRECTORY));
    assert_eq!(copy.as_deref(), Some("maxPods: 7\n"));
}

#[test]
fn a_control_plane_between_versions_is_shown_as_such_and_a_refusal_there_is_a_failure() {
    let node = FakeNode::new(true, START);
    node.machine().state.fault = Some(Fault::KubeadmGivesUp);
    upgrade::run(&node, &options()).unwrap_err();
    // As after a cut between two manifests.
    let manager = static_pods::path(Component::KubeControllerManager);
    let saved = backup::Backup::load(&node.host, MIDDLE).unwrap().unwrap().copy_of(&manager);
    node.host.copy(&saved, &manager).unwrap();
    node.machine().settle();
    assert_eq!(static_pods::versions(&node.host), Ok(Some((START, MIDDLE))));
    let status = Status::observe(&node.host).unwrap().to_string();
    for told in ["kube-apiserver v1.33.4, kube-controller-manager v1.32.3", "v1.32.3, v1.33.4"] {
        assert!(status.contains(told), "{status}");
    }

    let media = tempfile::tempdir().unwrap();
    let too_far = Sample::new(support::platform(), &["1.34.3"]).write(&media.path().join("bundle"));
    let error = upgrade::run_with(&node, &too_far, &options()).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Failed);
    assert!(error.message.contains("part-way from v1.32.3 to v1.33.4"), "{error}");

    assert_eq!(roll_back(&node, &[]), Ok(true));
    assert_eq!(
        upgrade::run_with(&node, &too_far, &options()).unwrap_err().kind,
        ErrorKind::Refused
    );
}

//! When the members of etcd run the bridge.

use sealift_this_node::journal::VersionChange;

use super::*;

const BRIDGE: &str = "cp1 snapshot 34, cp1 bridge 34, cp2 bridge 34, cp1 snapshot 34, cp1 apply 34";

/// The steps from the first that is for 1.34 up to its `kubeadm upgrade apply`.
fn into_34(minor: u32, members: [&str; 2], change: impl FnOnce(&mut ClusterState)) -> String {
    let mut manifest = Sample::new(Platform::Amd64, &["1.33.0", "1.34.0"]).manifest;
    let image = |tag| format!("registry.k8s.io/etcd:{tag}").parse().unwrap();
    for (hop, tag) in manifest.hops.iter_mut().zip(["3.5.21-0", "3.6.5-0"]) {
        hop.images.insert(sealift_manifests::component::Component::Etcd, image(tag));
    }
    manifest.etcd_bridges.insert(image("3.5.30-0"));
    let mut cluster = cluster(minor, 2, 0);
    let versions = members.map(|version| version.parse().ok());
    cluster.etcd.members = names(&["cp1", "cp2"]).into_iter().zip(versions).collect();
    change(&mut cluster);
    let outline = outline(&make(&manifest, &cluster, &Rollout::default()).unwrap());
    assert!(!outline.contains("bridge 33"), "{outline}");
    let steps = outline.split(", ").filter(|step| step.ends_with("34"));
    text::list(steps.take_while(|step| !step.contains("node") && !step.contains("kubelet")))
}

#[test]
fn every_member_runs_it_after_a_snapshot_and_just_before_the_new_series() {
    assert_eq!(into_34(33, ["3.5.21"; 2], |_| ()), BRIDGE);
    assert_eq!(into_34(32, ["3.5.12"; 2], |_| ()), BRIDGE);
}

#[test]
fn a_member_that_is_there_already_is_left_alone_and_one_that_cannot_be_seen_is_not() {
    assert_eq!(into_34(33, ["3.5.30", "3.5.33"], |_| ()), "cp1 snapshot 34, cp1 apply 34");
    for second in ["3.5.21", "unknown"] {
        assert_eq!(into_34(33, ["3.5.30", second], |_| ()), BRIDGE.replace("cp1 bridge 34, ", ""));
    }
}

#[test]
fn a_lone_member_has_no_step_for_it() {
    let lone = into_34(33, ["3.5.21"; 2], |it| drop(it.etcd.members.pop_last()));
    assert_eq!(lone, "cp1 snapshot 34, cp1 apply 34");
}

#[test]
fn it_is_not_run_once_the_hop_has_begun_or_where_etcd_stays_in_its_series() {
    let cut = |it: &mut ClusterState| {
        node(it, "cp1").progress.unfinished = Some(VersionChange::UpgradeApply(v(34)));
    };
    assert_eq!(into_34(33, ["3.5.21"; 2], cut), "cp1 apply 34");
    let plain = "cp1 snapshot 34, cp1 apply 34";
    assert_eq!(into_34(33, ["3.6.5", "3.5.21"], |_| ()), plain);
    assert_eq!(into_34(33, ["3.5.21"; 2], |it| it.etcd.pinned = "3.5.21".parse().ok()), plain);
    assert_eq!(into_34(33, ["3.5.21"; 2], |it| it.etcd.members.clear()), plain);
}

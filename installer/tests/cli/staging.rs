//! `stage` and the images that a node cannot do without.

use std::fs;

use sealift_manifests::Digest;

use crate::worker::Worker;

fn with_sandbox(image: &str) -> Worker {
    let worker = Worker::at("1.33.4");
    let config = format!("[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{image}'");
    worker.put("containerd.toml", config);
    worker
}

#[test]
fn the_runtimes_own_sandbox_image_is_pinned_before_anything_is_imported() {
    let worker = with_sandbox("site.example/pause:3.6");
    worker.put("images", format!("site.example/pause:3.6 type {} 1 KiB - -\n", Digest::of("")));
    worker.run("stage prod.sealift");
    let changes = worker.changes();
    let pin = "images label site.example/pause:3.6 io.cri-containerd.pinned=pinned";
    assert!(changes.lines().next().unwrap().contains(pin), "{changes}");
}

#[test]
fn with_no_api_server_a_worker_gets_its_images_under_the_names_that_it_uses() {
    let worker = with_sandbox("site.example/k8s/pause:3.10");
    fs::remove_dir_all(worker.path("api")).unwrap();
    let staged = worker.json("stage prod.sealift");
    for name in ["site.example/k8s/pause:3.10", "site.example/k8s/kube-proxy:v1.33.4"] {
        assert!(staged["images"].as_array().unwrap().contains(&name.into()), "{staged}");
    }
    worker.put("kubelet-version", "Kubernetes v1.35.0\n");
    assert_eq!(worker.run_with_input("stage prod.sealift", "").code, 4);
}

#[test]
fn a_sandbox_image_that_nobody_has_is_named_once_the_rest_is_staged() {
    let worker = with_sandbox("site.example/pause:3.6");
    let outcome = worker.run_with_input("stage prod.sealift", "");
    assert_eq!(outcome.code, 1, "{outcome:?}");
    assert!(outcome.stderr.contains("cannot start without site.example/pause:3.6"), "{outcome:?}");
    assert!(worker.changes().contains("images import"));
}

#[test]
fn a_containerd_that_ignores_pins_is_refused_unless_accepted_or_the_cluster_is_down() {
    let worker = Worker::at("1.33.4");
    worker.put("ctr-version", "1.6.20~ds1");
    worker.assert_refused(&["stage FILE"], 4, "containerd is v1.6.20 and ignores pins");
    worker.run("stage prod.sealift --skip-check containerd-version");
    fs::remove_dir_all(worker.path("api")).unwrap();
    worker.run("stage prod.sealift");
}

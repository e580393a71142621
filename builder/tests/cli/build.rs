//! The bundle that comes out, and the cache on the way.

use std::{fs, thread};

use serde_json::json;

use crate::support::{BUILD, Outcome, Site};

#[test]
fn what_goes_in_comes_out() {
    let site = Site::new();
    site.spec("kubernetes: {from: 1.32.3, to: 1.34.3}\nimages: [registry.k8s.io/busybox:1]");
    let report = site.run(&format!("{BUILD} --output json")).json();
    assert_eq!(report["hops"], json!(["v1.33.4", "v1.34.3"]));
    assert_eq!(report["size"], site.read("out.tar").len());
    assert_eq!(
        report["digest"],
        site.run("verify out.tar --trust key.pub --output json").json()["digest"]
    );

    site.extract();
    for version in ["v1.33.4", "v1.34.3"] {
        for name in ["kubeadm", "kubelet", "kubectl"] {
            let upstream = site.upstream.get(&format!("/release/{version}/bin/linux/amd64/{name}"));
            assert!(site.read(&format!("x/bin/{version}/amd64/{name}")) == upstream);
        }
    }
    let digest = site.carried("registry.k8s.io/busybox:1").replace(':', "/");
    assert_eq!(
        site.read(&format!("x/images/blobs/{digest}")),
        site.upstream.get("/v2/busybox/manifests/1")
    );
}

#[test]
fn two_builds_from_one_lock_with_separate_caches_are_identical() {
    let site = Site::new();
    site.run(BUILD).succeeds();
    let first = site.read("out.tar");
    site.upstream.image("pause", "3.10", "moved");
    site.run(&format!("{BUILD} --locked --cache other")).succeeds();
    assert!(site.read("out.tar") == first);
}

#[test]
fn a_lock_and_a_warm_cache_need_no_network() {
    let site = Site::new();
    site.spec("kubernetes: {from: 1.32, to: 1.34}");
    site.run(BUILD).succeeds();
    let first = site.read("out.tar");
    site.upstream.server.take_requests();
    site.run(BUILD).succeeds();
    assert!(site.upstream.server.take_requests().is_empty());
    assert!(site.read("out.tar") == first);
}

#[test]
fn damage_to_any_file_of_the_cache_is_repaired() {
    let site = Site::new();
    site.run(BUILD).succeeds();
    let first = site.read("out.tar");
    let notes = fs::read_dir(site.path("cache"))
        .unwrap()
        .flatten()
        .find(|entry| entry.file_name().to_string_lossy().starts_with("zstd"));
    for (directory, refetches) in
        [(site.path("cache/blobs/sha256"), true), (notes.unwrap().path(), false)]
    {
        for entry in fs::read_dir(directory).unwrap().flatten() {
            let mut bytes = fs::read(entry.path()).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(entry.path(), bytes).unwrap();
        }
        let outcome = site.run(BUILD).succeeds();
        assert_eq!(outcome.stderr.contains("is damaged"), refetches, "{}", outcome.stderr);
        assert!(site.read("out.tar") == first);
    }
}

#[test]
fn builds_that_share_a_cache_fetch_each_blob_once() {
    let site = Site::new();
    let commands = ["a", "b", "c"].map(|name| site.command(&BUILD.replace("out.tar", name)));
    thread::scope(|scope| {
        for mut command in commands {
            scope.spawn(move || Outcome::of(&mut command).succeeds());
        }
    });
    assert!(site.read("a") == site.read("b") && site.read("b") == site.read("c"));
    let mut blobs: Vec<_> =
        site.upstream.server.take_requests().into_iter().map(|request| request.target).collect();
    blobs.retain(|target| target.contains("/blobs/"));
    assert_eq!(
        blobs.len(),
        7 + 1,
        "a layer for each image, and the configuration that they share: {blobs:#?}"
    );
}

#[test]
fn a_wrong_key_is_refused_before_any_download() {
    let site = Site::new();
    site.run(&BUILD.replace("--key key", "--key key.pub"))
        .fails(2, &["key.pub: this is a public key"]);
    assert!(site.upstream.server.take_requests().is_empty());
}

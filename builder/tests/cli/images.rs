//! The shapes that images come in.

use serde_json::{Value, json};

use crate::support::server::Reply;
use crate::support::upstream::{OCI_INDEX, OCI_MANIFEST, layer};
use crate::support::{BUILD, Site, sha256};

const APP: &str = "registry.k8s.io/app:1";

fn spec(site: &Site, platforms: &str, image: &str) {
    site.spec(&format!(
        "kubernetes: {{to: 1.34.3}}\nplatforms: [{platforms}]\nimages: [\"{image}\"]"
    ));
}

fn digest(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

#[test]
fn only_the_wanted_platforms_are_carried_under_the_index_of_upstream() {
    for (platforms, wanted) in
        [("linux/arm64", [false, true]), ("linux/amd64, linux/arm64", [true, true])]
    {
        let site = Site::new();
        let index = site.upstream.image("app", "1", "first");
        spec(&site, platforms, APP);
        site.run(BUILD).succeeds();
        site.extract();
        assert_eq!(site.carried(APP), index);
        for (arch, wanted) in ["amd64", "arm64"].into_iter().zip(wanted) {
            assert_eq!(site.has_extracted(&sha256(&layer("app", arch, "1 first"))), wanted);
            assert_eq!(site.path(&format!("x/bin/v1.34.3/{arch}/kubelet")).exists(), wanted);
        }
    }
}

#[test]
fn a_mirror_that_has_only_another_architecture_is_enough() {
    let site = Site::new();
    site.upstream.fault(|request, reply| {
        if request.path().contains("/amd64/") { Reply::new(404, "") } else { reply }
    });
    site.spec("kubernetes: {to: 1.34.3}\nplatforms: [linux/arm64]");
    site.run(BUILD).succeeds();
    assert_eq!(
        site.carried("registry.k8s.io/etcd:3.34.0-0"),
        sha256(&site.upstream.get("/v2/etcd/manifests/3.34.0-0"))
    );
}

#[test]
fn nested_indexes_are_followed_and_attestations_and_variants_left_out() {
    let site = Site::new();
    let upstream = &site.upstream;
    let plain = upstream.manifest("app", OCI_MANIFEST, "amd64", "plain");
    let mut tuned = upstream.manifest("app", OCI_MANIFEST, "amd64", "tuned");
    tuned["platform"]["variant"] = "v3".into();
    let attestation = upstream.manifest("app", OCI_MANIFEST, "unknown", "attestation");
    let inner =
        upstream.index("app", OCI_INDEX, &[tuned.clone(), plain.clone(), attestation.clone()]);
    let outer =
        upstream.tag("app", "1", &upstream.index("app", OCI_INDEX, std::slice::from_ref(&inner)));
    spec(&site, "linux/amd64", APP);
    site.run(BUILD).succeeds();
    site.extract();
    assert_eq!(site.carried(APP), outer);
    assert_eq!(
        [&inner, &plain, &tuned, &attestation].map(|part| site.has_extracted(digest(part))),
        [true, true, false, false]
    );
    assert!(site.has_extracted(&sha256(&layer("app", "amd64", "plain"))));
}

#[test]
fn a_digest_in_a_reference_overrides_its_tag() {
    let site = Site::new();
    let old = site.upstream.image("app", "1", "old");
    site.upstream.image("app", "1", "new");
    for reference in [format!("{APP}@{old}"), format!("registry.k8s.io/app@{old}")] {
        spec(&site, "linux/amd64", &reference);
        site.run(BUILD).succeeds();
        assert_eq!(site.carried(&reference), old);
    }
}

#[test]
fn a_missing_platform_fails_by_name() {
    let site = Site::new();
    let only = site.upstream.manifest("app", OCI_MANIFEST, "amd64", "");
    for top in [site.upstream.index("app", OCI_INDEX, std::slice::from_ref(&only)), only] {
        site.upstream.tag("app", "1", &top);
        spec(&site, "linux/amd64", APP);
        site.run("lock").succeeds();
        spec(&site, "linux/amd64, linux/arm64", APP);
        site.run(BUILD).fails(
            1,
            &["registry.k8s.io/app:1 is not available for linux/arm64: it has linux/amd64"],
        );
        assert!(!site.path("out.tar").exists());
    }
}

#[test]
fn the_urls_of_a_layer_are_not_followed() {
    let site = Site::new();
    let content = layer("pause", "amd64", "3.10 first");
    site.upstream.put(&format!("/v2/pause/blobs/{}", sha256(&content)), Reply::new(404, ""));
    site.upstream.put("/foreign-layer", Reply::new(200, content));
    site.run(BUILD).fails(1, &["registry.k8s.io/pause:3.10", "404"]);
    assert!(
        site.upstream
            .server
            .take_requests()
            .iter()
            .all(|request| request.path() != "/foreign-layer")
    );
}

#[test]
fn what_a_runtime_would_refuse_fails_the_build() {
    let site = Site::new();
    let upstream = &site.upstream;
    spec(&site, "linux/amd64", APP);
    site.run("lock").fails(1, &[APP, "404", "name and tag"]);

    upstream.tag("app", "1", &upstream.document("app", OCI_MANIFEST, &json!({"schemaVersion": 1})));
    site.run("lock").fails(1, &[APP, "schema version 1"]);

    let mut child = upstream.manifest("app", OCI_MANIFEST, "amd64", "");
    child["size"] = 7.into();
    upstream.tag("app", "1", &upstream.index("app", OCI_INDEX, &[child]));
    site.run("lock").fails(1, &[APP, "a size of 7 bytes"]);
}

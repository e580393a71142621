//! The release of etcd that a bundle carries for a hop into a new series.

use serde_json::{Value, json};

use crate::support::server::Reply;
use crate::support::{BUILD, Site};

const TAGS: &str = "/v2/etcd/tags/list";
const WARNING: &str = "preflight will refuse a stacked etcd that is older than v3.5.26";

/// Its 1.34.3 brings etcd 3.6, as upstream's does.
fn site(kubernetes: &str) -> Site {
    let site = Site::new();
    let kubeadm = "v1.34.3/bin/linux/amd64/kubeadm";
    let script = String::from_utf8(site.upstream.get(&format!("/release/{kubeadm}"))).unwrap();
    site.upstream.file(kubeadm, script.replace("3.34.0-0", "3.6.5-0").as_bytes());
    for tag in ["3.5.26-0", "3.5.30-0", "3.6.5-0"] {
        site.upstream.image("etcd", tag, "");
    }
    site.upstream.put(TAGS, Reply::new(200, r#"{"tags": ["3.5.26-0", "3.5.30-0", "3.6.5-0"]}"#));
    site.spec(&format!("kubernetes: {{{kubernetes}}}"));
    site
}

/// The signed manifest of a new build.
fn built(site: &Site) -> Value {
    assert!(!site.run(BUILD).succeeds().stderr.contains(WARNING));
    let manifest = std::process::Command::new("tar")
        .arg("-xOf")
        .args([site.path("out.tar"), "manifest.json".into()])
        .output();
    serde_json::from_slice(&manifest.unwrap().stdout).unwrap()
}

fn bridge(tag: &str) -> Value {
    json!([format!("registry.k8s.io/etcd:{tag}")])
}

#[test]
fn the_newest_release_of_the_old_series_is_locked_and_carried() {
    let site = site("from: 1.33.4, to: 1.34.3");
    let manifest = built(&site);
    assert_eq!(
        (&manifest["etcdBridges"], &manifest["from"]),
        (&bridge("3.5.30-0"), &json!("v1.33.4"))
    );
    site.carried("registry.k8s.io/etcd:3.5.30-0");

    site.upstream.image("etcd", "3.5.31-0", "");
    site.upstream.fault(|request, reply| {
        match (request.path(), request.target.contains("last=a")) {
            (TAGS, false) => reply.header("Link", format!("<{TAGS}?last=a>; rel=\"next\"")),
            (TAGS, true) => Reply::new(200, r#"{"tags": ["3.5.31-0"]}"#),
            _ => reply,
        }
    });
    assert_eq!(built(&site)["etcdBridges"], bridge("3.5.30-0"));
    site.run("lock").succeeds();
    assert_eq!(built(&site)["etcdBridges"], bridge("3.5.31-0"));
}

#[test]
fn the_spec_may_name_another_or_none_and_a_patch_release_needs_none() {
    let site = site("to: 1.34.3");
    assert_eq!(built(&site)["etcdBridges"], bridge("3.5.30-0"));
    for (kubernetes, expected) in [
        ("etcdBridges: [registry.k8s.io/etcd:3.5.26-0]", bridge("3.5.26-0")),
        ("etcdBridges: []", Value::Null),
        ("from: 1.34.0", Value::Null),
    ] {
        site.spec(&format!("kubernetes: {{to: 1.34.3, {kubernetes}}}"));
        assert_eq!(built(&site)["etcdBridges"], expected, "{kubernetes}");
    }
    site.spec("kubernetes: {to: 1.34.3, etcdBridges: [registry.k8s.io/etcd]}");
    site.run(BUILD).fails(2, &["its release as its tag"]);
}

#[test]
fn a_mirror_that_lists_no_tags_is_asked_for_the_oldest_safe_release() {
    let site = site("to: 1.34.3");
    site.upstream.remove(TAGS);
    assert_eq!(built(&site)["etcdBridges"], bridge("3.5.26-0"));
    site.upstream.remove("/v2/etcd/manifests/3.5.26-0");
    site.run("lock").succeeds();
    assert!(site.run(&format!("{BUILD} --locked")).succeeds().stderr.contains(WARNING));
}

#[test]
fn a_lock_without_a_bridge_still_builds_and_gains_one_where_it_may_change() {
    let site = site("to: 1.34.3, etcdBridges: []");
    site.run("lock").succeeds();
    site.spec("kubernetes: {to: 1.34.3}");
    assert!(site.run(&format!("{BUILD} --locked")).succeeds().stderr.contains(WARNING));
    assert_eq!(built(&site)["etcdBridges"], bridge("3.5.30-0"));
}

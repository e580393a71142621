//! Preflight's checks of the cluster.

use sealift_engine::cluster::stuck_drain;
use sealift_manifests::Error;
use sealift_operations::job::Job;
use sealift_operations::upgrade::preflight::support::subject::ClusterSubject;
use sealift_operations::upgrade::{observed, preflight};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{controllers, node, webhook};

/// The others need pods that run, or a registry.
const CHECKS: [&str; 6] =
    ["admission", "bare-pods", "disruption-budgets", "etcd-health", "local-storage", "nodes-ready"];

fn pod(name: &str, volumes: Value, owners: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": owners},
        "spec": {"nodeName": "cp1", "volumes": volumes, "containers": [{"name": "a", "image": "a"}]},
    })
}

#[test]
fn what_would_stop_a_drain_or_kubeadm_is_found_together() {
    let Some(server) = Server::start() else { return };
    let (_controllers, host) = (controllers::start(&server), server.join("cp1"));
    let mut options = node::options("");
    options
        .skipped
        .skip_check
        .extend(preflight::names().into_iter().filter(|it| !CHECKS.contains(it)).map(String::from));
    let bundle = server.bundle(&node::sample());
    let job = Job::new(&host, &bundle, &options).unwrap();
    let findings = || {
        let (observed, forecasts) = (observed::cluster(&job).unwrap(), Default::default());
        let subject = ClusterSubject::new(&job, &observed, &server.api, &forecasts);
        options.skipped.remove_from(preflight::of_cluster(&subject))
    };
    assert_eq!(findings(), []);

    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "db", "uid": "1", "controller": true}]);
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "strict"},
        "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "db"}}},
    });
    server.apply(&[
        pod("bare", Value::Null, Value::Null),
        pod("db", json!([{"name": "a", "emptyDir": {}}]), owners),
        budget,
    ]);
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/strict/status";
    server.api.patch::<Value>(budget, &json!({"status": status})).unwrap();
    webhook::register(&server, "jobs", |_| {
        Some(json!({"message": "images must come\nfrom our registry"}))
    });
    server.join("cp2");
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    server.api.patch::<Value>("/api/v1/nodes/cp2/status", &unready).unwrap();

    let expected = [
        ("nodes-ready", "cp2"),
        ("etcd-health", "1 of the 2 members"),
        ("admission", "images must come from our registry"),
        ("disruption-budgets", "default/strict"),
        ("bare-pods", "default/bare"),
        ("local-storage", "default/db"),
    ];
    // The server takes a moment to learn of a webhook.
    let found = server.eventually(|| match findings() {
        found if found.len() < expected.len() => Err(Error::failed(format!("{found:?}"))),
        found => Ok(found),
    });
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.check.as_str())), expected.map(|it| it.0));
    for (finding, (_, words)) in found.iter().zip(expected) {
        assert!(!finding.unchecked && finding.to_string().contains(words), "{finding}");
    }
    let node = server.get("/api/v1/namespaces/default/pods/db")["spec"]["nodeName"].take();
    let held = "the pod default/db is held by the PodDisruptionBudget strict, which wants 1 pod healthy and has 1, so none to spare";
    let cause =
        stuck_drain::explain(&server.api, &node.as_str().unwrap().parse().unwrap()).unwrap();
    assert!(cause.as_ref().is_some_and(|it| it.ends_with(held)), "{cause:?}");
}

//! CoreDNS and kube-proxy, as kubeadm installs them.

use sealift_manifests::component::Component;
use serde_json::{Value, json};

/// One of kubeadm's two addons.
#[derive(Debug, PartialEq, Eq)]
pub struct Addon {
    pub component: Component,
    /// For people.
    pub title: &'static str,
    /// Its key in the spec.
    pub spec_key: &'static str,
    /// Of its workload, in kube-system.
    pub path: &'static str,
    /// Of its pods.
    pub selector: &'static str,
}

pub const KUBE_PROXY: Addon = Addon {
    component: Component::KubeProxy,
    title: "kube-proxy",
    spec_key: "kubeProxy",
    path: "daemonsets/kube-proxy",
    selector: "k8s-app=kube-proxy",
};

pub const COREDNS: Addon = Addon {
    component: Component::Coredns,
    title: "CoreDNS",
    spec_key: "coredns",
    path: "deployments/coredns",
    selector: "k8s-app=kube-dns",
};

pub const ALL: [&Addon; 2] = [&COREDNS, &KUBE_PROXY];

impl Addon {
    pub fn workload_path(&self) -> String {
        format!("/apis/apps/v1/namespaces/kube-system/{}", self.path)
    }

    pub fn config_map_path(&self) -> String {
        format!("/api/v1/namespaces/kube-system/configmaps/{}", self.component)
    }
}

/// With these, a pod that is left over is no bare pod to a drain, and goes when `deployment` goes.
pub fn owned_by(deployment: &Value) -> Value {
    let Value::Object(metadata) = &deployment["metadata"] else { return json!([]) };
    let [name, uid] = ["name", "uid"].map(|key| metadata.get(key));
    json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid, "controller": true}])
}

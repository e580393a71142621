//! The two addons that kubeadm installs.

use sealift_manifests::manifest::Component;

use crate::kube::{ApiError, Kubectl, objects::Workload};

pub struct Addon {
    pub component: Component,
    /// Of its workload, in kube-system.
    pub path: &'static str,
    /// Of its pods.
    pub selector: &'static str,
}

pub const ALL: [Addon; 2] = [
    Addon {
        component: Component::KubeProxy,
        path: "daemonsets/kube-proxy",
        selector: "k8s-app=kube-proxy",
    },
    Addon {
        component: Component::Coredns,
        path: "deployments/coredns",
        selector: "k8s-app=kube-dns",
    },
];

impl Addon {
    pub fn workload(&self, api: &Kubectl) -> Result<Option<Workload>, ApiError> {
        api.get_if_exists(&format!("/apis/apps/v1/namespaces/kube-system/{}", self.path))
    }
}

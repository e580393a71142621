//! Images that well-known operators start although no object names them. Their tags are compiled
//! into the operator, so each is a name that the user must complete or ignore.

use serde_json::Value;

use super::super::objects::{self, field, items};
use super::{Evidence, Finding, Parts};

const CALICO: &str = "its image prints the tags with --print-images=listcalico";
const UNSET: &str = "it sets no image, so its operator picks one";

/// What Tigera's operator runs in every cluster, from `quay.io/calico`.
const TIGERA: [&str; 7] = [
    "cni",
    "csi",
    "kube-controllers",
    "node",
    "node-driver-registrar",
    "pod2daemon-flexvol",
    "typha",
];

/// A group and kind, the field that would name the image, and the image that it gets otherwise.
const RESOURCES: [(&str, &str, &str, &str); 9] = [
    ("operator.tigera.io", "APIServer", "", "quay.io/calico/apiserver"),
    ("operator.tigera.io", "Goldmane", "", "quay.io/calico/goldmane"),
    ("operator.tigera.io", "Whisker", "", "quay.io/calico/whisker"),
    ("operator.tigera.io", "Whisker", "", "quay.io/calico/whisker-backend"),
    ("monitoring.coreos.com", "Alertmanager", "image", "quay.io/prometheus/alertmanager"),
    ("monitoring.coreos.com", "Prometheus", "image", "quay.io/prometheus/prometheus"),
    ("monitoring.coreos.com", "ThanosRuler", "image", "quay.io/thanos/thanos"),
    ("ceph.rook.io", "CephCOSIDriver", "image", "quay.io/ceph/cosi"),
    (
        "ceph.rook.io",
        "CephCOSIDriver",
        "objectProvisionerImage",
        "gcr.io/k8s-staging-sig-storage/objectstorage-sidecar",
    ),
];

/// The names, without tags, that `objects` imply.
pub fn implied(objects: &[Value]) -> Vec<Finding> {
    let mut found = Vec::new();
    for object in objects {
        let mut note = |name: &str, why: &str| {
            let place = format!("implied by {}: {why}", objects::title(object));
            found.push(Finding::new(name, Evidence::Named, &place));
        };
        let mut containers = items(object, "/spec/template/spec/containers").iter();
        if objects::kind(object) == "Deployment"
            && containers
                .any(|own| Parts::of(field(own, "/image")).name.ends_with("tigera/operator"))
        {
            TIGERA.iter().for_each(|name| note(&format!("quay.io/calico/{name}"), CALICO));
        }
        let own = (field(object, "/apiVersion").split('/').next(), objects::kind(object));
        for (_, _, key, name) in RESOURCES.iter().filter(|row| (Some(row.0), row.1) == own) {
            match *key {
                "" => note(name, "Tigera's operator picks the tag"),
                key if object["spec"][key].is_null() => note(name, UNSET),
                _ => {}
            }
        }
    }
    found
}

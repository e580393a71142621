//! Images that well-known operators start although no object names them. Their tags are compiled
//! into the operator, so each is a name that the user must complete or ignore.

use sealift_manifests::Version;
use serde_json::Value;

use super::super::objects::{self, field, items};
use super::{Evidence, Finding, Parts};

const CALICO: &str = "its image prints the tags with --print-images=listcalico";
const UNSET: &str = "it sets no image, so its operator picks one";

/// What Tigera's operator runs in every cluster.
const TIGERA: [&str; 7] = [
    "cni",
    "csi",
    "kube-controllers",
    "node",
    "node-driver-registrar",
    "pod2daemon-flexvol",
    "typha",
];

/// The first release of Tigera's operator that takes Calico from quay.io, and not from docker.io.
const TIGERA_ON_QUAY: Version = Version::new(1, 38, 7);

/// A group and kind, the field that would name the image, and the image that it gets otherwise.
/// Tigera's have no such field, and their names follow [`calico_prefix`].
const RESOURCES: [(&str, &str, &str, &str); 9] = [
    ("operator.tigera.io", "APIServer", "", "apiserver"),
    ("operator.tigera.io", "Goldmane", "", "goldmane"),
    ("operator.tigera.io", "Whisker", "", "whisker"),
    ("operator.tigera.io", "Whisker", "", "whisker-backend"),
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
    let (mut found, calico) = (Vec::new(), calico_prefix(objects));
    for object in objects {
        let mut note = |name: &str, why: &str| {
            let place = format!("implied by {}: {why}", objects::title(object));
            found.push(Finding::new(name, Evidence::Named, &place));
        };
        if tigera_operator(object).is_some() {
            TIGERA.iter().for_each(|name| note(&format!("{calico}{name}"), CALICO));
        }
        let own = (field(object, "/apiVersion").split('/').next(), objects::kind(object));
        for (_, _, key, name) in RESOURCES.iter().filter(|row| (Some(row.0), row.1) == own) {
            match *key {
                "" => note(&format!("{calico}{name}"), "Tigera's operator picks the tag"),
                key if object["spec"][key].is_null() => note(name, UNSET),
                _ => {}
            }
        }
    }
    found
}

/// The image of the operator, if `object` is its Deployment.
fn tigera_operator(object: &Value) -> Option<Parts<'_>> {
    let containers = items(object, "/spec/template/spec/containers").iter();
    let mut images = containers.map(|own| Parts::of(field(own, "/image")));
    images
        .find(|own| objects::kind(object) == "Deployment" && own.name.ends_with("tigera/operator"))
}

/// What stands before the name of each of Calico's components, by the operator and its Installation.
fn calico_prefix(objects: &[Value]) -> String {
    let installation = objects.iter().find(|object| {
        objects::kind(object) == "Installation"
            && field(object, "/apiVersion").starts_with("operator.tigera.io/")
    });
    let setting = |pointer: &str| {
        let value = field(installation?, pointer).trim_matches('/');
        (!["", "UseDefault"].contains(&value)).then_some(value)
    };
    let release = objects.iter().find_map(|own| Version::from_reported(tigera_operator(own)?.tag?));
    let is_old = release.is_some_and(|release| release < TIGERA_ON_QUAY);
    format!(
        "{}/{}/{}",
        setting("/spec/registry").unwrap_or(if is_old { "docker.io" } else { "quay.io" }),
        setting("/spec/imagePath").unwrap_or("calico"),
        setting("/spec/imagePrefix").unwrap_or_default()
    )
}

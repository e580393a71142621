//! A kubeadm node named `node1`, and its cluster's objects, as text.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sealift_manifests::{Platform, Version};
use serde_json::{Value, json};

pub const NAME: &str = "node1";
pub const SERVER: &str = "https://cluster.invalid:6443";

/// What `systemctl show kubelet` says of the packaged unit.
pub const UNIT: &str = "\
ExecStart={ path=/usr/bin/kubelet ; argv[]=/usr/bin/kubelet $CONFIG_ARGS $KUBELET_KUBEADM_ARGS ; pid=7 }
Environment=CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml
EnvironmentFiles=/var/lib/kubelet/kubeadm-flags.env (ignore_errors=yes)
";

pub fn platform() -> Platform {
    Platform::host().unwrap()
}

/// Writes the file that the node at `root` knows as `path`.
pub fn put(root: &Path, path: &str, mode: u32, content: impl AsRef<[u8]>) {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
}

pub fn kubeconfig(server: &str) -> String {
    let user = "client-certificate: /var/lib/kubelet/pki/kubelet-client-current.pem";
    format!("clusters:\n- cluster:\n    server: {server}\nusers:\n- user:\n    {user}\n")
}

/// The files by which the node knows its name and its cluster. Its kubelet evicts for memory alone,
/// so no test depends on how full the real disk is.
pub fn join(root: &Path) {
    put(root, "/var/lib/kubelet/config.yaml", 0o644, "evictionHard: {memory.available: 100Mi}\n");
    put(root, "/etc/kubernetes/kubelet.conf", 0o600, kubeconfig(SERVER));
    put(root, "/var/lib/kubelet/pki/kubelet-client-current.pem", 0o600, include_str!("node1.crt"));
}

pub fn node(kubelet: Version, ready: bool, cordoned: bool) -> Value {
    json!({
        "metadata": {"name": NAME, "resourceVersion": "1"},
        "spec": {"unschedulable": cordoned},
        "status": {
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "Unknown" }}],
            "nodeInfo": {
                "operatingSystem": "linux",
                "architecture": platform().arch(),
                "kubeletVersion": kubelet,
            },
        },
    })
}

pub fn kubeadm_config(version: Version) -> Value {
    json!({"data": {"ClusterConfiguration": format!("kubernetesVersion: {version}\n")}})
}

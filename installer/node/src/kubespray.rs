//! A node that kubespray set up. See `docs/kubespray.md`.

use sealift_host::Host;
use sealift_manifests::Version;
use serde_json::Value;

/// Its kubelet's flags and settings. kubeadm has neither.
const OWN_FILES: [&str; 2] = ["/etc/kubernetes/kubelet.env", "/etc/kubernetes/kubelet-config.yaml"];
/// Where it puts the inventory's `kubeadm_patches`.
pub const PATCHES: &str = "/etc/kubernetes/patches";

pub fn made(host: &Host) -> bool {
    OWN_FILES.iter().all(|path| host.exists(path))
}

/// Whether a workload is kubespray's own. Before 2.28, kubeadm-config does not say so of CoreDNS.
pub fn deployed(workload: &Value) -> bool {
    workload["spec"]["template"]["metadata"]["annotations"]["createdby"] == "kubespray"
}

/// Every run of kubespray installs the binaries that its inventory names, even older ones.
pub fn remind(host: &Host, target: Version) {
    if made(host) {
        let Version { major, minor, patch } = target;
        host.say(format!(
            "note: kubespray set this node up. After the upgrade, set kube_version to {major}.{minor}.{patch} in its inventory, or its next run puts the old binaries back. See `sealift-node manual kubespray`."
        ));
    }
}

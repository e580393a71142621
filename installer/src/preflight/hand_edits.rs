//! kubeadm will erase nothing that somebody wrote into a static pod's manifest or the kubelet's
//! configuration.
//!
//! A setting is an edit if it is neither what the next kubeadm will write, with its patches, nor what
//! the installed one would write for the configuration that the node was last given. So a new
//! default, a new patch or a setting that the configuration has dropped is not taken for one.

use std::{cell::LazyCell, path::Path};

use sealift_manifests::Result;
use serde_json::Value;

use super::{
    Finding, HAND_EDITS, NodeSubject, configuration,
    support::{
        dry_run::{self, Kubeadm},
        settings::{self, Settings},
    },
};
use crate::{
    config::{
        change::STAMP,
        findings::ADOPT,
        patches::{self, Patches},
    },
    node::{kubelet, static_pods},
};

/// Parts of paths that kubeadm itself varies: by release, by the order of joining, or by which
/// folders the node has.
const VARIED: [&str; 16] = [
    STAMP,
    "[--initial-cluster]",
    "[--initial-cluster-state]",
    "[--experimental-initial-corrupt-check]",
    "watch-progress-notify-interval]",
    "Probe.httpGet.path",
    "Probe.httpGet.port",
    ".ports[probe-port]",
    "ca-certs]",
    "ca-certificates]",
    "[etc-pki",
    "containers[etcd].image=",
    "containers[kube-apiserver].image=",
    "containers[kube-controller-manager].image=",
    "containers[kube-scheduler].image=",
    "containerRuntimeEndpoint=",
];
/// Whole settings that come and go in the same way.
const VARIED_SETTINGS: [&str; 2] =
    ["[--feature-gates]=InitialCorruptCheck=true", "resolvConf=/run/systemd/resolve/resolv.conf"];

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let Some(&hop) = subject.kubeadm_hops().first() else {
        return configuration::of_same_version(subject, &[], HAND_EDITS);
    };
    if subject.lacks_patches() {
        return Ok(Vec::new());
    }
    let (job, applied) = (subject.job, &subject.given()?.applied);
    let (host, shared) = (&job.node.host, subject.shared_kubelet_config()?);
    // The installed kubeadm can only excuse a difference, so its failure hides nothing.
    let installed = Kubeadm::installed(&job.node, subject.outlook.plan.from);
    let last = LazyCell::new(|| Patches::of(&installed, applied).ok());
    let last = || installed.with_patches(last.as_ref().and_then(Patches::path));

    let (now, next) = (dry_run::current_kubelet_config(host)?, subject.next_kubelet_config()?);
    let patched = (!applied.is_empty()).then(|| last().kubelet_config(shared).ok()).flatten();
    let stock = patched.as_ref().unwrap_or(shared);
    let mut findings =
        Vec::from_iter(judge(kubelet::CONFIG.as_ref(), &now, next, Some(stock), ADOPT));
    if !job.node.is_control_plane {
        return Ok(findings);
    }
    let (cluster, mut stock) = (patches::kubeadm_config(&job.node)?, None);
    let kubeadm = Kubeadm::of_bundle(job, hop.version)?.with_patches(subject.next_patches()?);
    for (component, next) in kubeadm.manifests(&cluster)? {
        let path = static_pods::path(component);
        let Some(now) = dry_run::read(host, &path)? else { continue };
        if judge(&path, &now, &next, None, ADOPT).is_some() {
            let stock = stock.get_or_insert_with(|| last().manifests(&cluster).unwrap_or_default());
            findings.extend(judge(&path, &now, &next, stock.get(&component), ADOPT));
        }
    }
    Ok(findings)
}

fn lasting(document: &Value) -> Settings {
    let mut settings = settings::flatten(document);
    settings.retain(|path, value| {
        // kubeadm writes out the zero of some fields that are not set, and which ones changes.
        let is_unset = !path.contains('[')
            && (value.is_empty() || value == "0s" || value == "0" && path.starts_with("logging."));
        let key = format!("{path}=");
        let whole = format!("{key}{value}");
        !is_unset
            && !VARIED.iter().any(|part| key.contains(part))
            && !VARIED_SETTINGS.iter().any(|setting| whole.ends_with(setting))
    });
    settings
}

fn judge(
    path: &Path,
    now: &Value,
    next: &Value,
    stock: Option<&Value>,
    remedy: &str,
) -> Option<Finding> {
    let (now, next, stock) = (lasting(now), lasting(next), stock.map(lasting));
    let edited = |all: &Settings| {
        let mut settings = all.clone();
        settings.retain(|key, _| stock.as_ref().is_none_or(|stock| stock.get(key) != now.get(key)));
        settings
    };
    let diff = settings::diff(&edited(&now), &edited(&next));
    (!diff.is_empty()).then(|| {
        Finding::new(format!("kubeadm would erase edits to {}:\n{diff}", path.display()), remedy)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::support::testing::*, *};

    fn etcd(flags: &[&str]) -> Value {
        json!({"spec": {"containers": [{"name": "etcd", "command": flags}]}})
    }

    fn found(now: &Value, next: &Value, stock: &Value) -> Option<Finding> {
        judge(Path::new("/f"), now, next, Some(stock), "")
    }

    #[test]
    fn added_changed_and_removed_settings_are_shown() {
        let stock = etcd(&["--b=1", "--c=1"]);
        let finding = only(found(&etcd(&["--a=1", "--b=2"]), &stock, &stock), "edits to /f");
        let lines = finding.message.replace("spec.containers[etcd].command", "");
        assert!(lines.ends_with(":\n- [--a]: 1\n- [--b]: 2\n+ [--b]: 1\n+ [--c]: 1\n"), "{lines}");
    }

    #[test]
    fn a_patched_edit_a_new_patch_and_a_new_default_are_no_loss() {
        let (stock, patched) = (etcd(&["--a=1"]), etcd(&["--a=2", "--b=1"]));
        assert_eq!(found(&patched, &patched, &stock), None);
        assert_eq!(found(&stock, &patched, &stock), None);
        only(found(&patched, &stock, &stock), "[--b]: 1");
    }

    #[test]
    fn what_kubeadm_varies_is_no_edit() {
        let mut joined =
            etcd(&["--initial-cluster=a,b", "--experimental-initial-corrupt-check=true"]);
        joined["spec"]["containers"][0]["image"] = json!("etcd:3.5");
        let next = etcd(&["--initial-cluster=b", "--feature-gates=InitialCorruptCheck=true"]);
        assert_eq!(found(&joined, &next, &next), None);

        let shared = json!({"crashLoopBackOff": {}, "imageMaximumGCAge": "0s"});
        let own = json!({"containerRuntimeEndpoint": "unix:///c", "resolvConf": "/run/systemd/resolve/resolv.conf"});
        assert_eq!(found(&own, &shared, &shared), None);
        only(found(&json!({"failSwapOn": false}), &shared, &shared), "- failSwapOn: false");
    }
}

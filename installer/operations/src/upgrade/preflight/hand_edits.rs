//! kubeadm will erase nothing that somebody wrote into a static pod's manifest or the kubelet's
//! configuration.
//!
//! A setting is an edit if it is neither what the next kubeadm will write, with its patches, nor what
//! the installed one would write for the configuration that the node was last given. So a new
//! default, a new patch or a setting that the configuration has dropped is not taken for one.

use std::cell::LazyCell;
use std::path::Path;

use sealift_engine::finding::Finding;
use sealift_host::Host;
use sealift_manifests::Result;
use sealift_manifests::component::Component;
use sealift_this_node::dry_run::Kubeadm;
use sealift_this_node::static_pods::container::main_index;
use sealift_this_node::{dry_run, kubelet, kubespray, static_pods};
use serde_json::Value;

use super::{NodeSubject, configuration};
use crate::config::change::STAMP;
use crate::config::findings::ADOPT;
use crate::config::patches::Patches;
use crate::config::settings::Settings;
use crate::config::{HAND_EDITS, patches, settings};

/// Parts of paths that kubeadm itself varies: by release, by the order of joining, or by which
/// directories the node has.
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
    let installed = Kubeadm::installed(&job.node, subject.observed.plan.from);
    let last = LazyCell::new(|| Patches::of(&installed, applied).ok());
    let last = || installed.with_patches(last.as_ref().and_then(Patches::path));

    // A file of the kubelet's own is its next configuration too, and so has no edit to lose.
    let (now, next) = (dry_run::used_kubelet_config(host)?, subject.next_kubelet_config()?);
    let remedy = remedy(host, job.options.patches.is_some());
    let patched = (!applied.is_empty()).then(|| last().kubelet_config(shared).ok()).flatten();
    let stock = patched.as_ref().unwrap_or(shared);
    let mut findings =
        Vec::from_iter(judge(kubelet::CONFIG.as_ref(), &now, next, Some(stock), &remedy));
    if !job.node.is_control_plane {
        return Ok(findings);
    }
    let (cluster, mut stock) = (patches::kubeadm_config(&job.node)?, None);
    let kubeadm = subject.kubeadm(hop)?.with_patches(subject.next_patches()?);
    for (component, next) in kubeadm.manifests(&cluster)? {
        let path = static_pods::path(component);
        let Some(mut now) = dry_run::read(host, &path)? else { continue };
        if kubespray::made(host) {
            excuse_etcd_client(host, component, &mut now, &next);
        }
        if judge(&path, &now, &next, None, ADOPT).is_some() {
            let stock = stock.get_or_insert_with(|| last().manifests(&cluster).unwrap_or_default());
            findings.extend(judge(&path, &now, &next, stock.get(&component), &remedy));
        }
    }
    Ok(findings)
}

fn remedy(host: &Host, has_patches: bool) -> String {
    let has_own = host.list(kubespray::PATCHES).is_ok_and(|files| !files.is_empty());
    match kubespray::made(host) && has_own && !has_patches {
        true => format!("pass --patches {}, as kubespray does; or {ADOPT}", kubespray::PATCHES),
        false => ADOPT.into(),
    }
}

/// kubespray gives each API server its own certificate for etcd, and kubeadm-config names the first
/// control-plane node's. Any that is on this node will do.
fn excuse_etcd_client(host: &Host, component: Component, now: &mut Value, next: &Value) {
    let command =
        |it: &Value| Some(format!("/spec/containers/{}/command", main_index(component, it)?));
    let (Some(in_now), Some(in_next)) = (command(now), command(next)) else { return };
    let next = next.pointer(&in_next).and_then(Value::as_array).into_iter().flatten();
    let now = now.pointer_mut(&in_now).and_then(Value::as_array_mut);
    let pair = ["--etcd-certfile=", "--etcd-keyfile="].map(|flag| {
        let path = next.clone().find_map(|word| word.as_str()?.strip_prefix(flag));
        Some((flag, path.filter(|path| host.exists(path))?))
    });
    let ([Some(certificate), Some(key)], Some(now)) = (pair, now) else { return };
    for (flag, path) in [certificate, key] {
        let own =
            now.iter_mut().filter(|word| word.as_str().is_some_and(|it| it.starts_with(flag)));
        own.for_each(|word| *word = format!("{flag}{path}").into());
    }
}

fn lasting(document: &Value) -> Settings {
    let mut settings = settings::flatten(document);
    settings.retain(|path, value| {
        let key = format!("{path}=");
        let whole = format!("{key}{value}");
        !settings::is_unset(path, value)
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
    let (now, mut next, stock) = (lasting(now), lasting(next), stock.map(lasting));
    // kubeadm added these to etcd and the scheduler in 1.31, and a manifest may be older than that.
    let is_readiness = |path: &String| path.contains("].readinessProbe.");
    if !now.keys().any(is_readiness) {
        next.retain(|path, _| !is_readiness(path));
    }
    let diff = settings::lost_edits(&now, &next, stock.as_ref());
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
    fn another_control_planes_etcd_client_is_no_edit_if_its_files_are_here() {
        let [own, first] = ["cp2", "cp1"].map(|it| {
            let mut pod = etcd(&[
                &format!("--etcd-certfile=/{it}.pem"),
                &format!("--etcd-keyfile=/{it}-key.pem"),
            ]);
            pod["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({"name": "kms"}));
            pod
        });
        let machine = Machine::new();
        let found = |file| {
            let mut now = own.clone();
            machine.write(file, "");
            excuse_etcd_client(&machine.host, Component::Etcd, &mut now, &first);
            found(&now, &first, &first)
        };
        only(found("/cp1.pem"), "- spec.containers[etcd].command[--etcd-certfile]: /cp2.pem");
        assert_eq!(found("/cp1-key.pem"), None);
    }

    #[test]
    fn what_kubeadm_varies_is_no_edit() {
        let mut joined =
            etcd(&["--initial-cluster=a,b", "--experimental-initial-corrupt-check=true"]);
        joined["spec"]["containers"][0]["image"] = json!("etcd:3.5");
        let next = etcd(&["--initial-cluster=b", "--feature-gates=InitialCorruptCheck=true"]);
        assert_eq!(found(&joined, &next, &next), None);

        let mut probed = next.clone();
        probed["spec"]["containers"][0]["readinessProbe"] = json!({"periodSeconds": 1});
        assert_eq!(found(&next, &probed, &probed), None);
        only(found(&probed, &next, &next), "- spec.containers[etcd].readinessProbe");

        let shared = json!({"crashLoopBackOff": {}, "imageMaximumGCAge": "0s"});
        let own = json!({"containerRuntimeEndpoint": "unix:///c", "resolvConf": "/run/systemd/resolve/resolv.conf"});
        assert_eq!(found(&own, &shared, &shared), None);
        only(found(&json!({"failSwapOn": false}), &shared, &shared), "- failSwapOn: false");
    }
}

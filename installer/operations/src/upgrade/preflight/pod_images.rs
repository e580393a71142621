//! Every pod that a drain evicts can start again on every node that could get it: the air gap's own outage.

use std::collections::{BTreeMap, BTreeSet};

use sealift_engine::finding::Finding;
use sealift_kube::Client;
use sealift_kube::objects::Node;
use sealift_kube::system_addons::COREDNS;
use sealift_manifests::{Digest, Error, ImageRef, NodeName, Result, Version, text};
use sealift_this_node::images;

use super::support::registries::{Obstacle, Pull};
use super::support::workloads::{Pod, Workloads};
use super::support::{registries, workloads};
use super::{ClusterSubject, POD_IMAGES};
use crate::job::Job;
use crate::kubeadm_addons::forecast::Forecast;
use crate::upgrade::plan::ClusterState;

/// By default a Node lists only this many images, the largest.
const LISTED: usize = 50;
const NODES_NAMED: usize = 10;

/// The `imagePullPolicy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Policy {
    Always,
    IfNotPresent,
    Never,
}

/// Who depends on a registry for an image, and where.
#[derive(Default)]
struct Want<'a> {
    pods: Vec<&'a Pod>,
    /// The nodes that could get one of them, and lack the image.
    lacking: BTreeSet<&'a str>,
    /// Those whose list of images is too short to tell.
    unknown: BTreeSet<&'a str>,
}

type Wants<'a> = BTreeMap<(Pull, Policy), Want<'a>>;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let (job, observed) = (subject.job, subject.observed);
    let needed =
        images::needed(job.bundle.manifest(), &observed.config, false, observed.plan.from)?;
    let staged = needed.supplied.into_keys().collect();
    let dns = subject.kubeadm_addons().unwrap_or_default().iter().find(|it| *it.addon == COREDNS);
    let replaced = dns.and_then(Forecast::replaced_image).map(|image| image.lookup_name());
    findings(job, subject.api, &wants(subject.workloads()?, &staged, replaced.as_ref()))
}

/// The same for one node, just before its drain. What cannot be told has been accepted in preflight.
pub fn check_drain(
    job: &Job,
    api: &Client,
    node: &NodeName,
    nodes: &[Node],
    closed: BTreeSet<String>,
) -> Result<()> {
    if job.options.skipped.contains(POD_IMAGES) {
        return Ok(());
    }
    let (config, any_hop) = (api.cluster_configuration()?, Version::new(0, 0, 0));
    let staged = images::needed(job.bundle.manifest(), &config, false, any_hop)?.supplied;
    let mut workloads = Workloads::new(api.live_pods()?, nodes, [node.to_string()].into());
    workloads.closed = closed;
    let found = findings(job, api, &wants(&workloads, &staged.into_keys().collect(), None))?;
    let certain = found.into_iter().filter(|it| !it.unchecked && !job.options.skipped.accepts(it));
    certain.min_by_key(|finding| finding.transient).map_or(Ok(()), |finding| {
        let error = if finding.transient { Error::failed } else { Error::refused };
        Err(error(finding.message).hint(finding.remedy))
    })
}

/// Whether a lone control-plane node may be drained before CoreDNS gets an image that is staged
/// everywhere. kubeadm's health check then needs a worker too, and tolerates no taint of theirs.
pub fn can_drain_early(api: &Client, nodes: &[Node], cluster: &ClusterState) -> Result<bool> {
    let mut control_planes = cluster.nodes.iter().filter(|node| !node.is_worker());
    let (Some(lone), None) = (control_planes.next(), control_planes.next()) else {
        return Ok(false);
    };
    let takes_any_pod = |node: &Node| {
        let repels = node.spec.taints.iter().any(|taint| taint.effect != "PreferNoSchedule");
        node.metadata.name != lone.name.as_str()
            && node.is_ready()
            && !node.spec.unschedulable
            && !repels
    };
    let dns =
        api.list("/api/v1/namespaces/kube-system/pods", &[("labelSelector", COREDNS.selector)])?;
    let workloads = Workloads::new(dns.items, nodes, [lone.name.to_string()].into());
    Ok(nodes.iter().any(takes_any_pod)
        && workloads.evicted().all(|pod| workloads.other_homes(pod).next().is_some())
        && wants(&workloads, &BTreeSet::new(), None).is_empty())
}

fn findings(job: &Job, api: &Client, wants: &Wants) -> Result<Vec<Finding>> {
    let pulled = wants.keys().filter(|(_, policy)| *policy != Policy::Never);
    let pulls = pulled.map(|(pull, _)| pull.clone()).collect();
    Ok(judge(wants, &registries::obstacles(&job.node.host, api, pulls)?))
}

/// What is known of one node's images.
#[derive(Default)]
struct Holdings {
    /// The size is 0 where only a running pod shows that the image is there.
    sizes: BTreeMap<ImageRef, u64>,
    /// If the list is cut short: the size up to which an image may be there unlisted.
    cut_at: Option<u64>,
}

fn lookup_name(image: &str) -> Option<ImageRef> {
    Some(image.parse::<ImageRef>().ok()?.lookup_name())
}

fn listed(node: &Node) -> Holdings {
    let images = &node.status.images;
    let sizes = images.iter().flat_map(|image| {
        image.names.iter().flatten().filter_map(|name| Some((lookup_name(name)?, image.size_bytes)))
    });
    // Every node has some image, so an empty list means that listing is switched off.
    let smallest = images.iter().map(|image| image.size_bytes).min().unwrap_or(u64::MAX);
    let is_cut = images.is_empty() || images.len() >= LISTED;
    Holdings { sizes: sizes.collect(), cut_at: is_cut.then_some(smallest) }
}

fn wants<'a>(
    workloads: &'a Workloads,
    staged: &BTreeSet<ImageRef>,
    replaced_dns: Option<&ImageRef>,
) -> Wants<'a> {
    let mut held: BTreeMap<&str, Holdings> =
        workloads.nodes.iter().map(|(name, node)| (*name, listed(node))).collect();
    for pod in workloads.all().filter(|pod| pod.is_running()) {
        let Some(holdings) = held.get_mut(&*pod.spec.node_name) else { continue };
        for image in pod.containers().filter_map(|container| lookup_name(&container.image)) {
            holdings.sizes.entry(image).or_default();
        }
    }

    let (mut wants, mut judged) = (Wants::new(), BTreeSet::new());
    for pod in workloads.evicted().filter(|pod| pod.is_running() && pod.controller().is_some()) {
        // Judging a pod costs a look at every node, so replicas that are alike are judged once.
        let images = pod.containers().filter_map(|container| lookup_name(&container.image));
        let sizes = Vec::from_iter(images.map(|it| (held[&*pod.spec.node_name].sizes[&it], it)));
        if pod.is_placed_like_its_replicas() && !judged.insert((pod.workload(), sizes)) {
            continue;
        }
        // Before any drain, CoreDNS gets an image that is staged everywhere.
        let is_dns = pod.metadata.namespace == "kube-system"
            && pod.metadata.labels.get("k8s-app").is_some_and(|app| app == "kube-dns");
        // With nowhere else to go, it waits for its own node's uncordon.
        let homes = Vec::from_iter(workloads.other_homes(pod).map(|it| it.metadata.name.as_str()));
        let secrets = pod.spec.image_pull_secrets.iter().filter(|secret| !secret.name.is_empty());
        let secrets =
            Vec::from_iter(secrets.map(|it| (pod.metadata.namespace.clone(), it.name.clone())));
        for container in pod.containers() {
            let Some(image) = lookup_name(&container.image) else { continue };
            let policy = match container.image_pull_policy.as_str() {
                "Always" => Policy::Always,
                _ if staged.contains(&image) || is_dns && replaced_dns == Some(&image) => continue,
                "Never" => Policy::Never,
                _ => Policy::IfNotPresent,
            };
            let size = held[&*pod.spec.node_name].sizes[&image];
            let (unknown, lacking): (Vec<&str>, Vec<&str>) = (homes.iter().copied())
                .filter(|home| !held[home].sizes.contains_key(&image))
                .partition(|home| held[home].cut_at.is_some_and(|cut| size <= cut));
            if policy == Policy::Always || !lacking.is_empty() || !unknown.is_empty() {
                let want =
                    wants.entry((Pull { image, secrets: secrets.clone() }, policy)).or_default();
                want.pods.push(pod);
                want.lacking.extend(lacking);
                want.unknown.extend(unknown);
            }
        }
    }
    wants
}

fn named(nodes: &BTreeSet<&str>) -> String {
    let more = nodes.len().checked_sub(NODES_NAMED + 1).map(|more| format!("{} more", more + 1));
    text::list(nodes.iter().take(NODES_NAMED).map(ToString::to_string).chain(more))
}

/// A finding that rests on a registry's silence is transient: the registry may be restarting too.
fn judge(wants: &Wants, obstacles: &BTreeMap<Pull, Obstacle>) -> Vec<Finding> {
    let findings = wants.iter().filter_map(|((pull, policy), want)| {
        let (no_pull, transient) = match (policy, obstacles.get(pull)) {
            (Policy::Never, _) => ("imagePullPolicy is Never".to_owned(), false),
            (_, obstacle) => (format!("it cannot be pulled ({})", obstacle?.cause), obstacle?.may_pass),
        };
        let (image, who) = (&pull.image, workloads::describe(want.pods.iter().copied()));
        let (add, holder) = ("add it to `images` in sealift.yaml and build again", &want.pods[0].spec.node_name);
        let finding = if *policy == Policy::Always {
            Finding::new(
                format!("{who} could not start again after a drain: {image} has imagePullPolicy Always, and {no_pull}"),
                "set imagePullPolicy to IfNotPresent, or make the registry serve the image",
            )
        } else if want.lacking.is_empty() {
            Finding::new(
                format!("{who} needs {image}, which is not in the bundle, and {no_pull}; the list of images of {} lacks it, but is cut short", named(&want.unknown)),
                format!("{add}; or look with `crictl images` there, and pass this id to --skip-check"),
            )
            .unchecked()
        } else {
            Finding::new(
                format!("{who} could not start again after a drain: {image} is not in the bundle nor on {}, which could get the pod, and {no_pull}", named(&want.lacking)),
                format!("copy the image from {holder} to those nodes, as `sealift-node manual drains` shows, or {add}; or keep the pod off them"),
            )
        };
        // The message differs between preflight and a drain, which looks at one node's pods.
        let subject = Digest::of_json(&(image, *policy as u8, finding.unchecked));
        Some(Finding { transient, ..finding }.named(POD_IMAGES).identified_by(subject))
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{super::support::testing::*, *};

    const WEB: &str = "r.example/web:1";

    fn holding(name: &str, image: &str, size: u64, copies: usize) -> Node {
        let mut node = node(name);
        node.status.images = vec![from(json!({"names": [image], "sizeBytes": size})); copies];
        node
    }

    /// The registry has the image if it is among `serving`, and is silent otherwise.
    fn found_on(
        others: &[Node],
        pods: &[Value],
        staged: &[&str],
        serving: &[&str],
    ) -> Vec<Finding> {
        let nodes = [&[holding("w1", WEB, 100, 1)], others].concat();
        let staged = staged.iter().map(|name| name.parse().unwrap()).collect();
        let workloads = workloads(&nodes, pods.to_vec());
        let wants = wants(&workloads, &staged, Some(&WEB.parse().unwrap()));
        let pulls = wants.keys().map(|(pull, _)| pull.clone());
        let failing = pulls.filter(|pull| !serving.contains(&pull.image.registry()));
        let silence = Obstacle { cause: "no answer".into(), may_pass: true, wants_login: false };
        judge(&wants, &failing.map(|pull| (pull, silence.clone())).collect())
    }

    fn found(other: Node, pods: &[Value], staged: &[&str], serving: &[&str]) -> Vec<Finding> {
        found_on(&[other], pods, staged, serving)
    }

    fn without() -> Node {
        holding("w2", "r.example/other:1", 500, 1)
    }

    fn with_policy(policy: &str) -> [Value; 1] {
        let mut pod = pod("w1");
        pod["spec"]["containers"][0]["imagePullPolicy"] = json!(policy);
        [pod]
    }

    #[test]
    fn replicas_that_are_alike_are_judged_once_and_others_each() {
        let nodes = [holding("w1", WEB, 100, 1), without()];
        for (kind, judged) in [("ReplicaSet", 1), ("StatefulSet", 2)] {
            let mut pod = pod("w1");
            pod["metadata"]["ownerReferences"][0]["kind"] = kind.into();
            let workloads = workloads(&nodes, [pod.clone(), pod]);
            let want = wants(&workloads, &BTreeSet::new(), None).into_values().next().unwrap();
            assert_eq!((want.pods.len(), want.lacking), (judged, ["w2"].into()));
        }
    }

    #[test]
    fn an_image_must_be_on_another_node_in_the_bundle_or_in_a_registry() {
        let pods = [pod("w1")];
        only(found(without(), &pods, &[], &[]), "ReplicaSet default/web could not start again");
        assert_eq!(found(holding("w2", WEB, 100, 1), &pods, &[], &[]), []);
        assert_eq!(found(without(), &[pod("w1"), pod("w2")], &[], &[]), []);
        assert_eq!(found(without(), &pods, &[WEB], &[]), []);
        assert_eq!(found(without(), &pods, &[], &["r.example"]), []);
    }

    #[test]
    fn every_node_that_could_get_the_pod_needs_the_image() {
        let mut others = [without(), holding("w3", WEB, 100, 1)];
        let finding = only(found_on(&others, &[pod("w1")], &[], &[]), "nor on w2, which could get");
        assert!(finding.remedy.contains("from w1"), "{finding}");
        others[0].spec.taints = vec![from(json!({"key": "gpu", "effect": "NoSchedule"}))];
        assert_eq!(found_on(&others, &[pod("w1")], &[], &[]), []);
    }

    #[test]
    fn a_finding_has_the_same_id_whichever_nodes_lack_the_image() {
        let id = |others: &[Node]| only(found_on(others, &[pod("w1")], &[], &[]), WEB).id.unwrap();
        assert_eq!(id(&[without()]), id(&[without(), holding("w3", "r.example/other:1", 500, 1)]));
    }

    #[test]
    fn the_registry_is_asked_with_the_pods_own_secrets() {
        let (nodes, mut pod) = ([holding("w1", WEB, 100, 1), without()], pod("w1"));
        pod["spec"]["imagePullSecrets"] = json!([{"name": "harbor"}, {}]);
        let workloads = workloads(&nodes, [pod]);
        let (pull, _) = wants(&workloads, &BTreeSet::new(), None).into_keys().next().unwrap();
        assert_eq!(pull.secrets, [("default".to_owned(), "harbor".to_owned())]);
    }

    #[test]
    fn the_pull_policy_decides_which_source_counts() {
        only(found(holding("w2", WEB, 100, 1), &with_policy("Always"), &[WEB], &[]), "Always");
        assert_eq!(found(without(), &with_policy("Always"), &[], &["r.example"]), []);
        assert!(
            !only(found(without(), &with_policy("Never"), &[], &["r.example"]), "Never").transient
        );
    }

    #[test]
    fn a_pod_that_no_other_node_takes_returns_to_its_own() {
        let mut tainted = without();
        tainted.spec.taints = vec![from(json!({"key": "control-plane", "effect": "NoSchedule"}))];
        assert_eq!(found(tainted, &[pod("w1")], &[], &[]), []);

        let (mut shy, mut rival) = (pod("w1"), pod("w2"));
        shy["spec"]["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "host"},
        ]}});
        rival["spec"]["containers"] = json!([]);
        assert_eq!(found(without(), &[shy, rival], &[], &[]), []);
    }

    #[test]
    fn a_full_list_proves_absence_only_of_an_image_larger_than_its_smallest() {
        let full = |size| holding("w2", "r.example/other:1", size, LISTED);
        assert!(only(found(full(500), &[pod("w1")], &[], &[]), "cut short").unchecked);
        assert!(!only(found(full(50), &[pod("w1")], &[], &[]), "could not start").unchecked);
    }

    #[test]
    fn kubeadms_coredns_gets_its_image_from_the_bundle() {
        let mut dns = pod("w1");
        dns["metadata"]["namespace"] = json!("kube-system");
        dns["metadata"]["labels"] = json!({"k8s-app": "kube-dns"});
        assert_eq!(found(without(), &[dns], &[], &[]), []);
    }
}

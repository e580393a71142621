//! Every pod that a drain evicts can start again: the air gap's own outage.

use std::collections::{BTreeMap, BTreeSet};

use sealift_bundle::parallel;
use sealift_manifests::{ImageRef, Result};

use super::{
    ClusterSubject, Finding,
    support::{
        registries,
        workloads::{self, Pod, Workloads},
    },
};
use crate::{
    images,
    kube::objects::Node,
    kubeadm_addons::{COREDNS, forecast::Forecast},
    node::runtime::Runtime,
};

/// By default a Node lists only this many images, the largest.
const LISTED: usize = 50;
/// Probes only wait, so more run at once than there are cores.
const PROBES_PER_THREAD: usize = 4;

/// Why a pod depends on a registry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Want {
    AlwaysPulled,
    Absent { may_pull: bool },
    Unknown { may_pull: bool },
}

type Wants<'a> = BTreeMap<(ImageRef, Want), Vec<&'a Pod>>;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let outlook = subject.outlook;
    let needed =
        images::needed(subject.job.bundle.manifest(), &outlook.config, false, outlook.plan.from)?;
    let staged = needed.supplied.into_keys().collect();
    let dns = subject.kubeadm_addons().unwrap_or_default().iter().find(|it| *it.addon == COREDNS);
    let replaced = dns.and_then(Forecast::replaced_image).map(|image| image.lookup_name());
    let wants = wants(subject.workloads()?, &staged, replaced.as_ref());

    let pulled = wants.keys().filter(|(_, want)| want.may_pull());
    Ok(judge(&wants, &reachable(subject, pulled.map(|(image, _)| image.registry()))?))
}

/// Those of the registries that answer this node, themselves or through a mirror.
pub fn reachable<'a>(
    subject: &ClusterSubject,
    registries: impl Iterator<Item = &'a str>,
) -> Result<BTreeSet<&'a str>> {
    let (node, asked) = (&subject.job.node, Vec::from_iter(BTreeSet::from_iter(registries)));
    let mut reachable = BTreeSet::new();
    if !asked.is_empty() {
        let (host, api, runtime) = (&node.host, subject.api, Runtime::find(&node.host)?);
        let threads = host.system.threads();
        let at_once = if threads > 1 { threads * PROBES_PER_THREAD } else { 1 };
        let answers = parallel::map(&asked, at_once, |registry| -> Result<bool> {
            for endpoint in registries::endpoints(host, &runtime, registry)? {
                if endpoint.answers(host, api)? {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        for (registry, answers) in asked.iter().zip(answers) {
            reachable.extend(answers?.then_some(*registry));
        }
    }
    Ok(reachable)
}

impl Want {
    fn may_pull(self) -> bool {
        !matches!(self, Self::Absent { may_pull: false } | Self::Unknown { may_pull: false })
    }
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

    let mut wants = Wants::new();
    for pod in workloads.evicted().filter(|pod| pod.is_running() && pod.controller().is_some()) {
        // Before any drain, CoreDNS gets an image that is staged everywhere.
        let is_dns = pod.metadata.namespace == "kube-system"
            && pod.metadata.labels.get("k8s-app").is_some_and(|app| app == "kube-dns");
        for container in pod.containers() {
            let Some(image) = lookup_name(&container.image) else { continue };
            let may_pull = container.image_pull_policy != "Never";
            let homes = || workloads.other_homes(pod).map(|node| &held[&*node.metadata.name]);
            let want = if container.image_pull_policy == "Always" {
                Want::AlwaysPulled
            } else if staged.contains(&image)
                || is_dns && replaced_dns == Some(&image)
                // With nowhere else to go, it waits for its own node's uncordon.
                || homes().next().is_none()
                || homes().any(|home| home.sizes.contains_key(&image))
            {
                continue;
            } else {
                let size = held[&*pod.spec.node_name].sizes[&image];
                match homes().any(|home| home.cut_at.is_some_and(|cut| size <= cut)) {
                    true => Want::Unknown { may_pull },
                    false => Want::Absent { may_pull },
                }
            };
            wants.entry((image, want)).or_default().push(pod);
        }
    }
    wants
}

/// A finding that rests on a registry's silence is transient: the registry may be restarting too.
fn judge(wants: &Wants, reachable: &BTreeSet<&str>) -> Vec<Finding> {
    let unmet = wants
        .iter()
        .filter(|((image, want), _)| !(want.may_pull() && reachable.contains(image.registry())));
    let findings = unmet.map(|((image, want), pods)| {
        let who = workloads::describe(pods.iter().copied());
        let no_pull = match want.may_pull() {
            true => format!("{} does not answer", image.registry()),
            false => "imagePullPolicy is Never".to_owned(),
        };
        let add = "add the image to `images` in sealift.yaml and build again";
        let finding = match want {
            Want::AlwaysPulled => Finding::new(
                format!("{who} could not start again after a drain: {image} has imagePullPolicy Always, and {no_pull}"),
                "set imagePullPolicy to IfNotPresent, or bring the registry back",
            ),
            Want::Absent { .. } => Finding::new(
                format!("{who} could not start again after a drain: {image} is not in the bundle nor on another node that would take the pod, and {no_pull}"),
                format!("{add}, or import it on the other nodes"),
            ),
            Want::Unknown { .. } => Finding::new(
                format!("{who} needs {image}, which is not in the bundle, and {no_pull}; the other Nodes do not list it, but their lists are cut short"),
                format!("{add}; or look with `crictl images` there, and pass --skip-check pod-images"),
            )
            .unchecked(),
        };
        Finding { transient: want.may_pull(), ..finding }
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

    fn found(other: Node, pods: &[Value], staged: &[&str], reachable: &[&str]) -> Vec<Finding> {
        let nodes = [holding("w1", WEB, 100, 1), other];
        let staged = staged.iter().map(|name| name.parse().unwrap()).collect();
        judge(
            &wants(&workloads(&nodes, pods.to_vec()), &staged, Some(&WEB.parse().unwrap())),
            &reachable.iter().copied().collect(),
        )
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
    fn an_image_must_be_on_another_node_in_the_bundle_or_in_a_registry() {
        let pods = [pod("w1")];
        only(found(without(), &pods, &[], &[]), "ReplicaSet default/web could not start again");
        assert_eq!(found(holding("w2", WEB, 100, 1), &pods, &[], &[]), []);
        assert_eq!(found(without(), &[pod("w1"), pod("w2")], &[], &[]), []);
        assert_eq!(found(without(), &pods, &[WEB], &[]), []);
        assert_eq!(found(without(), &pods, &[], &["r.example"]), []);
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

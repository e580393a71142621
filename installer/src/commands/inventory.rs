//! `sealift-node inventory`: what the builder needs to know of this cluster.

use std::collections::BTreeSet;

use sealift_bundle::cli::Output;
use sealift_manifests::{
    ImageRef, Result,
    inventory::{ApiVersion, Inventory, Kind, NodeGroup, Role},
    kubeadm::ClusterConfiguration,
    manifest::Component,
};

use crate::{
    cluster::observe,
    host::Host,
    kube::objects::{Node, Pod},
    node::{ThisNode, containerd::Containerd, static_pods},
};

pub fn run(host: &Host, output: Output) -> Result<()> {
    let api = ThisNode::observe(host)?.admin_api()?;
    let nodes = api.nodes()?;
    let alive = [("fieldSelector", "status.phase!=Succeeded,status.phase!=Failed")];
    let pods = api.list("/api/v1/pods", &alive)?.items;
    let sandbox_image = Containerd::find(host)?.settings.sandbox_image;
    output.print(&take(api.cluster_configuration()?, nodes, pods, sandbox_image)?)
}

fn take(
    mut kubeadm: ClusterConfiguration,
    mut nodes: Vec<Node>,
    pods: Vec<Pod>,
    sandbox_image: Option<ImageRef>,
) -> Result<Inventory> {
    let (control_plane_pods, others): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| {
        pod.metadata.namespace == "kube-system"
            && static_pods::ALL.iter().any(|part| pod.is_static(*part))
    });
    // The order of their states.
    nodes.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));

    let (mut control_plane, mut each) = (BTreeSet::from([kubeadm.version()?]), Vec::new());
    for (state, node) in observe::node_states(&nodes, &control_plane_pods)?.into_iter().zip(nodes) {
        control_plane.extend(state.control_plane.into_iter().flat_map(<[_; 2]>::from));
        each.push(NodeGroup {
            role: if state.control_plane.is_some() { Role::ControlPlane } else { Role::Worker },
            count: 1,
            platform: state.platform,
            os: node.status.node_info.os_image.clone(),
            container_runtime: node.status.node_info.container_runtime_version.clone(),
            kubelet: state.kubelet,
        });
    }
    each.sort();
    let groups = each
        .chunk_by(PartialEq::eq)
        .map(|alike| NodeGroup { count: alike.len(), ..alike[0].clone() });

    let addon_images = (others.iter().filter(|pod| is_addon(pod, &kubeadm)))
        .flat_map(|pod| pod.spec.init_containers.iter().chain(&pod.spec.containers))
        .filter_map(|container| container.image.parse().ok())
        .collect();
    if let Some(external) = &mut kubeadm.etcd.external {
        external.endpoints.clear();
    }
    Ok(Inventory {
        api_version: ApiVersion::V1,
        kind: Kind::Inventory,
        control_plane,
        etcd: control_plane_pods
            .iter()
            .filter(|pod| pod.is_static(Component::Etcd))
            .filter_map(Pod::version)
            .min(),
        nodes: groups.collect(),
        kubeadm,
        sandbox_image,
        addon_images,
        systems: Vec::new(),
    })
}

/// Network and storage plugins often have a namespace of their own, but then a system priority.
fn is_addon(pod: &Pod, kubeadm: &ClusterConfiguration) -> bool {
    if pod.metadata.namespace != "kube-system" {
        return pod.spec.priority_class_name.starts_with("system-");
    }
    match pod.metadata.labels.get("k8s-app").map(String::as_str) {
        Some("kube-proxy") => !kubeadm.runs(Component::KubeProxy),
        Some("kube-dns") => !kubeadm.runs(Component::Coredns),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use sealift_manifests::text;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node(name: &str, arch: &str) -> Node {
        let info = json!({"architecture": arch, "operatingSystem": "linux", "kubeletVersion": "v1.33.4", "osImage": "Debian 13"});
        from_value(json!({"metadata": {"name": name}, "status": {"nodeInfo": info}})).unwrap()
    }

    fn pod(namespace: &str, labels: Value, priority: &str, image: &str) -> Pod {
        let container = json!({"image": image, "args": ["--password=hunter2"]});
        from_value(json!({
            "metadata": {"namespace": namespace, "labels": labels},
            "spec": {"nodeName": "hush-cp", "priorityClassName": priority, "containers": [container]},
        }))
        .unwrap()
    }

    #[test]
    fn it_has_what_the_builder_needs_and_no_name_address_or_secret() {
        let nodes = [("hush-w2", "arm64"), ("hush-cp", "amd64"), ("hush-w1", "arm64")];
        let mut pods = vec![
            pod("kube-system", json!({"k8s-app": "kube-dns"}), "", "r.example/coredns:v1"),
            pod("kube-system", json!({}), "", "r.example/metrics:1"),
            pod("cni", json!({}), "system-node-critical", "r.example/cni:1"),
            pod("shop", json!({}), "", "r.example/hush-shop:1"),
        ];
        pods.extend(static_pods::VERSIONED.map(|part| {
            pod("kube-system", json!({"component": part}), "", &format!("r.example/{part}:v1.34.3"))
        }));
        let config =
            "kubernetesVersion: v1.33.4\netcd: {external: {endpoints: ['https://hush-etcd:2379']}}";
        let config = ClusterConfiguration::parse(config).unwrap();
        let inventory =
            take(config, nodes.map(|(name, arch)| node(name, arch)).into(), pods, None).unwrap();

        assert_eq!(text::list(&inventory.control_plane), "v1.33.4, v1.34.3");
        assert_eq!(text::list(&inventory.addon_images), "r.example/cni:1, r.example/metrics:1");
        let groups =
            inventory.nodes.iter().map(|group| (group.role, group.count, &*group.platform));
        assert_eq!(
            Vec::from_iter(groups),
            [(Role::ControlPlane, 1, "linux/amd64"), (Role::Worker, 2, "linux/arm64")]
        );
        for form in [inventory.to_string(), serde_json::to_string(&inventory).unwrap()] {
            assert!(!form.contains("hush") && !form.contains("hunter2"), "{form}");
            assert_eq!(Inventory::parse(form.as_bytes()).unwrap(), inventory);
        }
    }
}

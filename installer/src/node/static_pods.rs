//! The control plane's static pods, as their manifests on this node have them.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use sealift_manifests::{Error, ErrorKind, Result, Version, manifest::Component, text};
use serde_json::{Value, json};

use super::{ThisNode, runtime::Runtime};
use crate::{
    host::Host,
    journal::Journal,
    kube::objects::{ContainerStatus, Pod},
    support::redact::Redactor,
};

pub const FOLDER: &str = "/etc/kubernetes/manifests";
/// Where `kubeadm upgrade` finds this node's address.
const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

/// The static pods that carry the Kubernetes version.
pub const VERSIONED: [Component; 3] =
    [Component::KubeApiserver, Component::KubeControllerManager, Component::KubeScheduler];
/// Those and etcd: all that kubeadm writes.
pub const ALL: [Component; 4] = [Component::Etcd, VERSIONED[0], VERSIONED[1], VERSIONED[2]];

pub fn path(component: Component) -> PathBuf {
    Path::new(FOLDER).join(format!("{component}.yaml"))
}

/// Whether it is the mirror pod of one of [`VERSIONED`].
pub fn is_versioned(pod: &Pod) -> bool {
    VERSIONED.iter().any(|component| pod.is_static(*component))
}

/// A cut-off step can leave a control plane with no manifest, so the journal counts too.
pub fn is_control_plane(host: &Host) -> Result<bool> {
    let journal = Journal::load(host)?;
    let remembered =
        journal.control_plane || journal.rollback.is_some_and(|rollback| rollback.control_plane);
    Ok(remembered || VERSIONED.iter().any(|component| host.exists(path(*component))))
}

/// Reads a manifest, or a backup of one.
pub fn read_file(host: &Host, path: &Path) -> Result<Option<Pod>> {
    let parse = |bytes: Vec<u8>| {
        let pod = text::from_secret_yaml(&bytes);
        pod.map_err(|error| {
            error.about(path.display()).with_kind(ErrorKind::Refused).hint("correct this manifest")
        })
    };
    host.read_if_exists(path)?.map(parse).transpose()
}

pub fn read(host: &Host, component: Component) -> Result<Option<Pod>> {
    read_file(host, &path(component))
}

/// This control plane's `localAPIEndpoint`, for a configuration of kubeadm.
pub fn local_endpoint(host: &Host) -> Result<Value> {
    let server = read(host, Component::KubeApiserver)?;
    let endpoint = server.as_ref().and_then(|pod| {
        let (address, port) = pod.metadata.annotations.get(ENDPOINT)?.rsplit_once(':')?;
        let (address, port) = (address.trim_matches(['[', ']']), port.parse::<u16>().ok()?);
        Some(json!({"advertiseAddress": address, "bindPort": port}))
    });
    endpoint.ok_or_else(|| {
        Error::failed(format!("kube-apiserver.yaml has no annotation {ENDPOINT}"))
            .hint("put it back, as ADDRESS:PORT; kubeadm needs it too")
    })
}

/// The oldest and the newest version among this node's control plane components, if it has any.
pub fn versions(host: &Host) -> Result<Option<(Version, Version)>> {
    let pods =
        VERSIONED.iter().map(|component| read(host, *component)).collect::<Result<Vec<_>>>()?;
    let versions = || pods.iter().flatten().filter_map(Pod::version);
    Ok(versions().min().zip(versions().max()))
}

/// The error that ends the newest log of a component, if it has ended with one.
pub fn last_words(node: &ThisNode, component: Component) -> Option<String> {
    const TAIL: u64 = 4096;
    let (host, prefix) =
        (&node.host, format!("/var/log/pods/kube-system_{component}-{}_", node.name));
    let pods = host
        .list("/var/log/pods")
        .ok()?
        .into_iter()
        .filter(|it| it.to_string_lossy().starts_with(&prefix));
    let logs = pods.flat_map(|pod| host.list(pod.join(component.name())).unwrap_or_default());
    let newest =
        logs.max_by_key(|log| host.path(log).metadata().and_then(|it| it.modified()).ok())?;
    let (mut log, mut tail) = (File::open(host.path(newest)).ok()?, Vec::new());
    log.seek(SeekFrom::Start(log.metadata().ok()?.len().saturating_sub(TAIL))).ok()?;
    log.take(TAIL).read_to_end(&mut tail).ok()?;
    fatal_end(&String::from_utf8_lossy(&tail))
        .map(|words| Redactor::knowing([].into_iter()).text(words))
}

fn fatal_end(log: &str) -> Option<&str> {
    // The runtime puts a time, a stream and a tag before each line.
    let last = log.lines().last()?.splitn(4, ' ').nth(3)?;
    let is_fatal = ["Error: ", "F0", "F1"].iter().any(|it| last.starts_with(it))
        || [r#""command failed""#, r#""level":"fatal""#].iter().any(|it| last.contains(it));
    is_fatal.then_some(last)
}

/// Succeeds if each manifest has a ready mirror pod with its image, whose containers run here. A
/// mirror pod from before a restart, or from a restored etcd, looks ready too.
pub fn are_ready(node: &ThisNode) -> Result<()> {
    let pods = node.admin_api()?.control_plane_pods()?;
    let running = Runtime::find(&node.host)?.running_containers()?;
    let runs = |status: &ContainerStatus| {
        status.container_id.rsplit('/').next().is_some_and(|id| running.contains(id))
    };
    for component in ALL {
        let Some(manifest) = read(&node.host, component)? else { continue };
        let is_it = |pod: &&Pod| {
            pod.is_static(component)
                && pod.spec.node_name == node.name.as_str()
                && pod.image() == manifest.image()
                && (!pod.is_ready() || pod.status.container_statuses.iter().all(runs))
        };
        if let Some(trouble) = pods
            .iter()
            .find(is_it)
            .map_or(Some("not started"), |pod| (!pod.is_ready()).then(|| pod.trouble()))
        {
            let words = last_words(node, component).map(|it| format!("; it ended with: {it}"));
            return Err(Error::failed(format!("{component}: {trouble}{}", words.unwrap_or_default()))
                .hint(format!("read its log in /var/log/pods/kube-system_{component}-*, then run the same command again")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_log_that_ends_with_a_fatal_error_has_last_words() {
        let fatal = "2026-01-01T00:00:00Z stderr F Error: unknown flag: --gone\n";
        assert_eq!(fatal_end(fatal), Some("Error: unknown flag: --gone"));
        assert_eq!(
            fatal_end(&format!("{fatal}2026-01-01T00:00:01Z stderr F I0101 Serving\n")),
            None
        );
    }
}

//! Makes a change on this node, one component at a time. Either all come up healthy, or all go back.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use sealift_manifests::{Digest, Error, Result, manifest::Component, text, yaml};
use serde_json::Value;

use super::{
    change::{Change, File, STAMP},
    state,
    undo::{self, Undo},
};
use crate::{
    backup::{Backup, Part},
    host::{Host, Streak},
    journal::Journal,
    node::{ThisNode, etcd::Etcd, kubelet, static_pods},
    steps::kubelet::await_return,
};

const LOGS: &str = "/var/log/pods";
/// A container that has been started this often will not become healthy.
const CRASH_LOOP: usize = 3;
/// A pod counts as healthy when it has been so at this many looks in a row.
const STEADY_LOOKS: u32 = 4;

/// Returns whether anything restarted.
pub fn run(node: &ThisNode, change: &Change, patience: Duration) -> Result<bool> {
    let (host, files) = (&node.host, Vec::from_iter(change.changed()));
    let restarts = !files.is_empty() || !change.environment.is_empty();
    if restarts {
        if node.is_control_plane {
            host.wait_until("every etcd member", patience, || Etcd::of(node)?.all_healthy())?;
        }
        // A rollback of the last hop brings back the file that lacks what these flags said.
        for path in change.environment.keys() {
            Backup::all(host)?
                .into_iter()
                .try_for_each(|it| it.include(host, Part::Kubelet, path))?;
        }
        let paths = files.iter().map(|file| file.path()).chain(change.environment.keys().cloned());
        let records = [state::PODS_RECORD, state::KUBELET_RECORD].map(PathBuf::from);
        let undo = Undo::begin(host, paths.chain(records))?;
        if let Err(error) = write_and_watch(node, change, &files, patience) {
            return Err(go_back(node, &undo, restarts_kubelet(change), error, patience).hint(
                "correct the configuration and apply it again; the cluster still stores the one from before",
            ));
        }
    }
    state::remember(host, &change.me, &change.layer)?;
    if restarts {
        undo::end(host)?;
    }
    let mark = Some(state::mark(&change.me, &change.layer));
    Journal::update(host, |journal| journal.progress.configuration = mark).map(|()| restarts)
}

/// Gives one static pod a new manifest, and the old one again unless it comes up healthy.
pub fn replace_pod(
    node: &ThisNode,
    component: Component,
    manifest: Value,
    patience: Duration,
) -> Result<()> {
    let host = &node.host;
    host.wait_until("every etcd member", patience, || Etcd::of(node)?.all_healthy())?;
    let undo = Undo::begin(host, [static_pods::path(component)])?;
    restart_pod(node, component, manifest, patience)
        .map_err(|error| go_back(node, &undo, false, error, patience))?;
    undo::end(host)
}

fn restarts_kubelet(change: &Change) -> bool {
    !change.environment.is_empty() || change.changed().any(|file| file.component.is_none())
}

fn replace(host: &Host, path: &PathBuf, text: &str) -> Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = host.path(path).metadata().map_or(0o600, |file| file.permissions().mode() & 0o777);
    host.write(path, mode, text)
}

fn write_and_watch(
    node: &ThisNode,
    change: &Change,
    files: &[&File],
    patience: Duration,
) -> Result<()> {
    let host = &node.host;
    if restarts_kubelet(change) {
        host.say("restarting the kubelet with its new configuration");
        for file in files.iter().filter(|file| file.component.is_none()) {
            replace(host, &file.path(), &yaml::to_text(&file.next))?;
        }
        change.environment.iter().try_for_each(|(path, text)| replace(host, path, text))?;
        kubelet::restart(host)?;
        await_return(node, node.installed_kubelet()?, patience).map_err(|error| {
            let said = kubelet::last_log_lines(host);
            Error::failed(format!("the kubelet did not become healthy: {error}\n{said}"))
        })?;
    }
    for (component, file) in files.iter().filter_map(|file| Some((file.component?, file))) {
        host.say(format!("restarting {component} with its new configuration"));
        restart_pod(node, component, file.next.clone(), patience)?;
    }
    Ok(())
}

fn restart_pod(
    node: &ThisNode,
    component: Component,
    mut manifest: Value,
    patience: Duration,
) -> Result<()> {
    let (host, before) = (&node.host, logs_of(node, component));
    let stamp = Digest::of(format!("{manifest}{}", host.system.now())).hex()[..16].to_owned();
    manifest["metadata"]["annotations"][STAMP] = Value::String(stamp);
    replace(host, &static_pods::path(component), &yaml::to_text(&manifest))?;
    let crashes = || crash_loop(node, component, &before);
    await_pods(node, component.name(), patience, crashes).map_err(|error| {
        let said = last_words(node, component, &before);
        Error::failed(format!("{component} did not become healthy: {error}{said}"))
    })
}

fn go_back(
    node: &ThisNode,
    undo: &Undo,
    restarts_kubelet: bool,
    mut error: Error,
    patience: Duration,
) -> Error {
    let host = &node.host;
    host.say(format!(
        "{}; putting the old files back",
        error.message.lines().next().unwrap_or_default()
    ));
    let back = undo.put_back(host).and_then(|()| undo::end(host)).and_then(|()| {
        if node.is_control_plane {
            await_pods(node, "this control plane", patience, || Ok(()))?;
        }
        match restarts_kubelet {
            true => await_return(node, node.installed_kubelet()?, patience),
            false => Ok(()),
        }
    });
    error.message += &match back {
        Ok(()) => "\nThe change is undone on this node, which is healthy again.".to_owned(),
        Err(second) => format!("\nGoing back did not make this node healthy either: {second}"),
    };
    error
}

/// Waits until this node's static pods run as their manifests have them, and stay ready.
fn await_pods(
    node: &ThisNode,
    what: &str,
    patience: Duration,
    hopeful: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut streak = Streak::of(STEADY_LOOKS, "it has only just come up");
    node.host.wait_until(what, patience, || match hopeful() {
        Ok(()) => streak.count(pods_are_current(node)).map(Ok),
        hopeless => Ok(hopeless),
    })?
}

fn pods_are_current(node: &ThisNode) -> Result<()> {
    let mirrors = node.admin_api()?.control_plane_pods()?;
    for component in static_pods::ALL {
        let Some(manifest) = static_pods::read(&node.host, component)? else { continue };
        let is_current = mirrors.iter().any(|pod| {
            pod.is_static(component)
                && pod.spec.node_name == node.name.as_str()
                && pod.metadata.annotations.get(STAMP) == manifest.metadata.annotations.get(STAMP)
        });
        if !is_current {
            return Err(Error::failed(format!("{component}: not started")));
        }
    }
    static_pods::are_ready(node)?;
    Etcd::of(node)?.all_healthy()
}

/// The kubelet keeps a folder for each manifest that a pod has had, and in it a log for each start.
fn logs_of(node: &ThisNode, component: Component) -> BTreeSet<PathBuf> {
    let (host, prefix) = (&node.host, format!("kube-system_{component}-{}_", node.name));
    let is_its = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix))
    };
    host.list(LOGS).unwrap_or_default().into_iter().filter(is_its).collect()
}

/// The new pod's logs, by the number of the start.
fn new_logs(
    node: &ThisNode,
    component: Component,
    before: &BTreeSet<PathBuf>,
) -> Vec<(usize, PathBuf)> {
    let folders = &logs_of(node, component) - before;
    let logs =
        folders.iter().flat_map(|it| node.host.list(it.join(component.name())).unwrap_or_default());
    let numbered = |log: PathBuf| Some((log.file_stem()?.to_str()?.parse().ok()?, log));
    let mut logs = Vec::from_iter(logs.filter_map(numbered));
    logs.sort();
    logs
}

fn crash_loop(node: &ThisNode, component: Component, before: &BTreeSet<PathBuf>) -> Result<()> {
    match new_logs(node, component, before).last() {
        Some((crashes @ CRASH_LOOP.., _)) => {
            Err(Error::failed(format!("it has crashed {}", text::count(*crashes, "time"))))
        }
        _ => Ok(()),
    }
}

/// The end of its last start that has ended. The kubelet removes the logs with the pod.
fn last_words(node: &ThisNode, component: Component, before: &BTreeSet<PathBuf>) -> String {
    let logs = new_logs(node, component, before);
    let log = logs.iter().rev().nth(1).or(logs.last());
    let bytes = log.and_then(|(_, path)| node.host.read(path).ok()).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    // Each line begins with its time, its stream and a tag.
    let lines = Vec::from_iter(text.lines().filter_map(|line| line.splitn(4, ' ').nth(3)));
    let last = lines[lines.len().saturating_sub(3)..].iter();
    last.map(|line| format!("\n{}", String::from_iter(line.chars().take(400)))).collect()
}

//! Why a drain does not end. kubectl only repeats, every five seconds, that some budget is in the way.

use std::collections::BTreeMap;

use sealift_kube::budget::{self, Budget};
use sealift_kube::objects::Pod;
use sealift_kube::{ApiError, Client};
use sealift_manifests::{NodeName, text};

/// Causes, and pods for each.
const NAMED: usize = 10;

/// Each pod that a budget keeps on `node`, or that is slow to end there. `None` if there is none.
pub fn explain(api: &Client, node: &NodeName) -> Result<Option<String>, ApiError> {
    let pods =
        api.list::<Pod>("/api/v1/pods", &[("fieldSelector", &format!("spec.nodeName={node}"))])?;
    let budgets = api.list::<Budget>(budget::ALL, &[])?.items;
    let stays = |pod: &Pod| {
        pod.metadata.owner_references.iter().any(|it| ["DaemonSet", "Node"].contains(&&*it.kind))
    };
    let evicted = pods.items.iter().filter(|pod| !stays(pod) && !pod.has_ended());
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for pod in evicted {
        let Some(cause) = cause(pod, &budgets) else { continue };
        let name = format!("{}/{}", pod.metadata.namespace, pod.metadata.name);
        by_cause.entry(cause).or_default().push(name);
    }
    let sentence = |(cause, pods): (String, Vec<String>)| match &pods[..] {
        [pod] => format!("the pod {pod} is {cause}"),
        _ => format!("the pods {} are {cause}", text::list(text::some_of(pods, NAMED))),
    };
    let causes = Vec::from_iter(by_cause.into_iter().map(sentence));
    Ok((!causes.is_empty()).then(|| text::some_of(causes, NAMED).join("; ")))
}

fn cause(Pod { metadata: pod, .. }: &Pod, budgets: &[Budget]) -> Option<String> {
    if pod.deletion_timestamp.is_some() {
        return Some("still terminating".into());
    }
    let Budget { metadata, status, .. } = budgets.iter().find(|it| {
        it.metadata.namespace == pod.namespace
            && it.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && it.status.current_healthy <= it.status.desired_healthy
    })?;
    Some(format!(
        "held by the PodDisruptionBudget {}, which wants {} healthy and has {}, so none to spare",
        metadata.name,
        text::count(status.desired_healthy, "pod"),
        status.current_healthy
    ))
}

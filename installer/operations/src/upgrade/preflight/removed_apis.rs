//! No client uses an API that a hop removes. The API server counts such requests from its start.

use std::collections::BTreeSet;

use sealift_engine::finding::Finding;
use sealift_manifests::manifest::Hop;
use sealift_manifests::{Minor, Result};

use super::ClusterSubject;
use super::support::metrics;

pub fn check(subject: &ClusterSubject) -> Result<Vec<Finding>> {
    let mut hops = subject.control_plane_hops();
    hops.retain(|hop| hop.version.series() > subject.observed.plan.from.series());
    if hops.is_empty() {
        return Ok(Vec::new());
    }
    Ok(judge(&subject.api.get_text("/metrics")?, &hops))
}

fn judge(metrics: &str, hops: &[&Hop]) -> Vec<Finding> {
    let used = metrics::samples(metrics, "apiserver_requested_deprecated_apis");
    let removed = used.filter_map(|(labels, _)| {
        let label = |name| labels.get(name).copied().unwrap_or_default();
        let api = format!("{}/{}", label("group"), label("version"));
        let resource = format!("{api}/{}", label("resource"));
        // The server's own word covers what came after the bundle's list was written.
        let announced = label("removed_release").parse::<Minor>().ok();
        let hop = hops.iter().find(|hop| {
            [&api, &resource].iter().any(|name| hop.gates.removed_apis.contains(*name))
                || announced == Some(hop.version.series())
        })?;
        Some((resource, hop.version))
    });
    let findings = removed.collect::<BTreeSet<_>>().into_iter().map(|(resource, hop)| {
        Finding::new(
            format!("a client has used {}, which {hop} no longer serves", resource.trim_start_matches('/')),
            "find it by k8s.io/deprecated in the audit log, and move it to the newer API; the API server remembers the use until it restarts, so then pass this id to --skip-check",
        )
    });
    findings.collect()
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::*, *};

    fn found(group: &str, removed: &str, target: &str) -> Vec<Finding> {
        let metrics = format!(
            "apiserver_requested_deprecated_apis{{group=\"{group}\",removed_release=\"{removed}\",resource=\"things\",subresource=\"\",version=\"v1beta3\"}} 1\n"
        );
        judge(&metrics, &[&hop(target)])
    }

    #[test]
    fn an_api_in_use_is_found_by_the_bundles_list_or_the_servers_word() {
        only(
            found("flowcontrol.apiserver.k8s.io", "", "1.32.0"),
            "flowcontrol.apiserver.k8s.io/v1beta3/things",
        );
        only(found("a.k8s.io", "1.34", "1.34.3"), "which v1.34.3 no longer serves");
        assert_eq!(found("flowcontrol.apiserver.k8s.io", "1.32", "1.31.0"), []);
        assert_eq!(found("", "", "1.34.3"), []);
    }
}

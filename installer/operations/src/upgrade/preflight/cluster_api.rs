//! A node that Cluster API manages is not upgraded behind its back.

use std::collections::BTreeMap;

use sealift_engine::finding::Finding;
use sealift_manifests::Result;

use super::NodeSubject;

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    let own = subject.observed.nodes.iter().filter(|_| subject.has_hop());
    Ok(own.filter_map(|node| judge(&node.metadata.annotations)).collect())
}

/// A MachinePool's Node names its cluster and its owner, and may name no Machine.
fn judge(annotations: &BTreeMap<String, String>) -> Option<Finding> {
    let value = |key: &str| annotations.get(&format!("cluster.x-k8s.io/{key}"));
    let named = |kind: &str, name: Option<&String>| Some(format!("{kind} {}", name?));
    let (machine, cluster) = (value("machine"), value("cluster-name"));
    machine.or(cluster)?;
    let owner = value("owner-kind").and_then(|kind| named(kind, value("owner-name")));
    let chain = [named("Machine", machine), owner, named("Cluster", cluster)];
    Some(Finding::new(
        format!(
            "Cluster API manages this node ({}): it would go on declaring the old version, and any machine that it makes would have that",
            Vec::from_iter(chain.into_iter().flatten()).join(" of ")
        ),
        "bake a machine image with `sealift-node stage --root`, and raise the version in Cluster API; or upgrade in place with --skip-check cluster-api",
    ))
}

#[cfg(test)]
mod tests {
    use super::{super::support::testing::only, *};

    fn found(pairs: &[(&str, &str)]) -> Option<Finding> {
        judge(
            &pairs.iter().map(|(k, v)| (format!("cluster.x-k8s.io/{k}"), v.to_string())).collect(),
        )
    }

    #[test]
    fn a_machine_and_a_pool_are_both_recognised() {
        let pool = [("cluster-name", "c"), ("owner-kind", "MachinePool"), ("owner-name", "p")];
        only(found(&pool), "(MachinePool p of Cluster c)");
        only(found(&[("machine", "m"), ("cluster-name", "c")]), "(Machine m of Cluster c)");
        assert_eq!(found(&[("paused", "")]), None);
    }
}

//! A rehearsal: the upgrade's planner and checks, given an inventory in place of a live cluster.

mod flags;
pub mod gather;
mod packages;

use std::collections::BTreeSet;

use sealift_bundle::Bundle;
use sealift_engine::cluster::observe::NodeState;
use sealift_engine::finding::Finding;
use sealift_host::Host;
use sealift_manifests::inventory::{Inventory, Role};
use sealift_manifests::manifest::Hop;
use sealift_manifests::{Result, Version, gates, platform, rehearsal, text};

use self::flags::Programs;
use crate::upgrade::observed::lacks_runtime;
use crate::upgrade::plan::{self, ClusterState, Plan, Rollout, StackedEtcd};
use crate::upgrade::preflight::{
    CONTAINERD_VERSION, cgroup_v1, containerd_version, crio_version, etcd_version, kubeadm,
    version_skew,
};

/// More than Kubernetes supports.
const MAX_NODES: usize = 10_000;

pub struct Rehearsal<'a> {
    host: &'a Host,
    bundle: &'a Bundle,
    programs: Programs<'a>,
}

/// What has come of one cluster so far.
#[derive(Default)]
struct Outcome {
    findings: Vec<rehearsal::Finding>,
    left_out: BTreeSet<String>,
}

impl Outcome {
    fn add(&mut self, check: &str, found: impl IntoIterator<Item = Finding>) {
        for Finding { message, remedy, node, .. } in found {
            let message = node.map(|node| format!("{node}: {message}")).unwrap_or(message);
            let finding = rehearsal::Finding { check: check.into(), message, remedy };
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
    }
}

/// The builder words these as `CAUSE: REMEDY`.
fn unserved(line: String) -> Finding {
    let (cause, remedy) = line.rsplit_once(": add ").unwrap_or((&line, ""));
    Finding::new(cause, format!("in the spec, add {remedy}"))
}

impl<'a> Rehearsal<'a> {
    pub fn new(host: &'a Host, bundle: &'a Bundle) -> Self {
        Self { host, bundle, programs: Programs::new(host, bundle) }
    }

    /// `name` is that of the inventory's file.
    pub fn of(&mut self, name: String, inventory: &Inventory) -> Result<rehearsal::Cluster> {
        let (manifest, floor) = (self.bundle.manifest(), inventory.floor());
        let (cluster, mut outcome) = (self.model(inventory)?, Outcome::default());
        outcome.add("clusters", inventory.unserved_id(manifest).map(unserved));
        let configured = manifest.cluster.as_ref().map(|config| inventory.configured(config));
        let (plan, needs) = match plan::make(manifest, &cluster, &Rollout::default()) {
            Ok(plan) => {
                outcome.left_out.extend(inventory.flags.is_empty().then(|| {
                    "flags and cgroups; write the inventory again with this release".into()
                }));
                self.check(
                    configured.as_ref().unwrap_or(inventory),
                    &cluster,
                    &plan,
                    &mut outcome,
                )?;
                let is_the_specs =
                    |it: &rehearsal::Finding| ["clusters", "images"].contains(&&*it.check);
                let needs = match () {
                    () if outcome.findings.iter().any(is_the_specs) => rehearsal::REBUILT,
                    () if plan.is_empty() => "no bundle",
                    () => "this bundle",
                };
                (plan.to_string(), needs.to_owned())
            }
            Err(error) => {
                outcome.add("plan", [Finding::of(error)]);
                outcome.left_out.insert("all else, since there is no plan".into());
                (
                    String::new(),
                    format!(
                        "another bundle, from {floor} for {}",
                        text::list(inventory.platforms())
                    ),
                )
            }
        };
        let groups = || inventory.nodes.iter();
        Ok(rehearsal::Cluster {
            inventory: name,
            version: floor,
            nodes: cluster.nodes.len(),
            kubelets: groups().map(|it| it.kubelet).collect(),
            runtimes: groups().map(|it| it.container_runtime.replace("://", " ")).collect(),
            kernels: groups().map(|it| it.kernel.clone()).filter(|it| !it.is_empty()).collect(),
            end_of_support: gates::end_of_support(floor.series()).map(Into::into),
            certificates_expire: inventory.certificates_expire.map(|day| day.to_string()),
            needs,
            plan,
            findings: outcome.findings,
            left_out: outcome.left_out,
        })
    }

    /// A cluster of which sealift has no record, so every addon, file and package is pending.
    fn model(&self, inventory: &Inventory) -> Result<ClusterState> {
        let (floor, manifest) = (inventory.floor(), self.bundle.manifest());
        let newest = inventory.control_plane.last().copied().unwrap_or(floor);
        let each = inventory.nodes.iter().flat_map(|group| std::iter::repeat_n(group, group.count));
        let (mut nodes, mut counts) = (Vec::new(), [0; 2]);
        for group in each.take(MAX_NODES) {
            let is_worker = group.role == Role::Worker;
            let count = &mut counts[usize::from(is_worker)];
            *count += 1;
            nodes.push(NodeState {
                name: format!("{}-{count}", if is_worker { "worker" } else { "control-plane" })
                    .parse()?,
                platform: group.platform.clone(),
                control_plane: (!is_worker).then_some((floor, newest)),
                kubelet: group.kubelet,
                ready: true,
                draining: false,
                progress: Default::default(),
            });
        }
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let mut cluster = ClusterState::new(inventory.kubeadm.version().unwrap_or(floor), nodes);
        cluster.etcd = StackedEtcd::of(&inventory.kubeadm, &cluster.nodes, |_| inventory.etcd);
        cluster.to_maintain = manifest
            .maintenance()
            .map(|_| cluster.nodes.iter().map(|it| it.name.clone()).collect());
        cluster.needs_runtime_first =
            lacks_runtime(manifest, inventory.nodes.iter().map(|it| &*it.container_runtime), floor);
        Ok(cluster)
    }

    fn check(
        &mut self,
        inventory: &Inventory,
        cluster: &ClusterState,
        plan: &Plan,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let manifest = self.bundle.manifest();
        let after = |version: Version| {
            Vec::from_iter(manifest.hops.iter().filter(|hop| hop.version > version))
        };
        let hops = after(plan.from);
        let kubelet_hops =
            after(inventory.nodes.iter().map(|it| it.kubelet).min().unwrap_or(plan.from));

        if let Some(next) = hops.first() {
            outcome.add(
                "version-skew",
                cluster.nodes.iter().filter_map(|node| version_skew::judge(node, next.version)),
            );
            outcome.add("images", inventory.unserved_images(manifest)?.into_iter().map(unserved));
            match inventory.etcd {
                Some(oldest) => {
                    let bridge = |_, next| Some(manifest.etcd_bridge_to(next)?.1);
                    outcome.add(
                        "etcd-version",
                        etcd_version::judge(&[oldest], &inventory.kubeadm, &hops, bridge)?,
                    );
                }
                None => {
                    _ = outcome.left_out.insert("etcd, whose version the inventory lacks".into())
                }
            }
        }
        self.check_nodes(inventory, &kubelet_hops, outcome);
        let today = jiff::tz::TimeZone::UTC.to_datetime(self.host.system.now()).date();
        let expired = inventory.certificates_expire.filter(|day| *day <= today);
        let remedy = "run `sealift-node certs renew --cluster` on a control-plane node";
        outcome.add(
            "certificates",
            expired.map(|day| Finding::new(format!("a certificate expired on {day}"), remedy)),
        );
        if !inventory.has_all_systems() {
            outcome.left_out.insert(
                "the packages and kubelets of some nodes; write the inventory with --cluster"
                    .into(),
            );
        }
        self.programs.check(inventory, (&hops, &kubelet_hops), outcome)?;
        packages::check(self.host, self.bundle, inventory, &kubelet_hops, outcome)
    }

    fn check_nodes(&self, inventory: &Inventory, hops: &[&Hop], outcome: &mut Outcome) {
        let has_runtime = self.bundle.manifest().has_containerd();
        for reported in inventory.nodes.iter().map(|it| &it.container_runtime) {
            let containerd = containerd_version::reported(reported).filter(|_| !has_runtime);
            outcome.add(
                CONTAINERD_VERSION,
                containerd.and_then(|it| containerd_version::judge_for(it, hops.last().copied())),
            );
            outcome.add(
                "crio-version",
                hops.last().and_then(|last| crio_version::judge(reported, last.version)),
            );
        }
        let kernels = inventory.nodes.iter().filter(|it| !platform::is_windows(&it.platform));
        for group in kernels {
            let mut due = hops.iter().filter(|hop| hop.version > group.kubelet);
            outcome.add(
                "kubeadm",
                due.find_map(|hop| kubeadm::foresee_kernel(hop.version, &group.kernel)),
            );
        }
        if has_runtime {
            outcome.left_out.insert(
                "the bundle's containerd, which each node tries on its own configuration".into(),
            );
        }
        let refusing = hops.iter().find(|hop| hop.gates.refuses_cgroup_v1);
        for kubelet in inventory.kubelets.iter().filter(|it| it.cgroup_v1) {
            let place = "the kubelet's configuration";
            outcome.add(
                "cgroup-v1",
                refusing.and_then(|hop| {
                    cgroup_v1::judge(hop.version, kubelet.accepts_cgroup_v1, place, &[])
                }),
            );
        }
    }
}

//! `sealift-node certs rotate-ca`.

use std::fmt;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_engine::confirm::confirm;
use sealift_engine::operation::Operation;
use sealift_engine::protocol::NodeView;
use sealift_engine::remote::SshOptions;
use sealift_engine::{finding, run};
use sealift_host::Host;
use sealift_kube::kubeconfig::ADMIN_KUBECONFIG;
use sealift_manifests::{Digest, NodeName, Result};
use sealift_operations::certs::inventory::{Ca, Inventory};
use sealift_operations::certs::rotation::operation::Rotation;
use sealift_operations::certs::rotation::shared::Shared;
use sealift_operations::certs::rotation::{Phase, Record};
use sealift_operations::certs::{rotation, survey};
use sealift_operations::over_ssh::Invocation;
use sealift_operations::{over_ssh, recovery};
use sealift_this_node::ThisNode;
use serde::Serialize;

use super::Changing;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Each phase is a command of its own, and can be run again
    phase: Phase,
    /// A CA to replace; may be repeated [default: each whose key is here]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    ca: Vec<Ca>,
    /// Reissue although pods that may trust only the old CA are running
    #[arg(long, value_name = "NAME", value_parser = ["old-pods"])]
    skip_check: Option<String>,
    #[command(flatten)]
    changing: Changing,
    /// Do it on every node, from this control-plane node, over ssh; else run it on each, in any
    /// order
    #[arg(long, help_heading = "Reaching other nodes, with --cluster")]
    cluster: bool,
    #[command(flatten)]
    ssh: SshOptions,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Outcome {
    node: NodeName,
    changed: bool,
    phase: Phase,
    /// What the user must hand out or restart before the next phase.
    redistribute: Vec<String>,
}

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    let (changing, options, phase) = (&args.changing, args.changing.options(), args.phase);
    if !changing.dry_run && !args.cluster {
        recovery::run(host, options.health_timeout)?;
    }
    let node = ThisNode::observe(host)?;
    let rotation = Rotation {
        node: &node,
        options: &options,
        phase,
        cas: &args.ca,
        ignores_old_pods: args.skip_check.is_some(),
    };
    // With expired certificates, the API server would be awaited in vain.
    if !Inventory::of(host).lapsed(host.system.now()).is_empty() {
        return Err(finding::refusal(&rotation.node_findings()?));
    }
    if changing.dry_run {
        let plan = rotation.plan()?;
        output.print(&plan)?;
        let findings = if plan.is_empty() {
            Vec::new()
        } else {
            options
                .skipped
                .remove_from([rotation.cluster_findings(), rotation.node_findings()?].concat())
        };
        return if findings.is_empty() { Ok(()) } else { Err(finding::refusal(&findings)) };
    }

    let changed = if args.cluster {
        let mut flags = Vec::from(["certs", "rotate-ca", phase.name()].map(String::from));
        flags.extend(changing.forwarded());
        // Every control-plane node checks for the keys of the CAs that this one would choose.
        let chosen = || rotation.chosen(Shared::get(&node.admin_api()?)?.as_ref());
        flags.extend(
            chosen().unwrap_or_else(|_| args.ca.clone()).iter().map(|ca| format!("--ca={ca}")),
        );
        flags.extend(args.skip_check.iter().map(|name| format!("--skip-check={name}")));
        let invocation = Invocation { files: &[], args: &|_| flags.clone() };
        over_ssh::run(&rotation, &invocation, &args.ssh, changing.yes)?.iter().any(|it| it.changed)
    } else if let Some(shown) = run::patiently(&rotation, || left_to_do(&rotation))? {
        confirm(&shown, changing.yes)?;
        host.system.take_over(host.root())?;
        run::take_part(&rotation)?;
        true
    } else {
        false
    };
    let record =
        Record::load(host)?.filter(|it| node.is_control_plane && it.stage == phase.stage());
    let redistribute = record.map(|record| redistribute(host, phase, &record)).unwrap_or_default();
    output.print(&Outcome { node: node.name.clone(), changed, phase, redistribute })
}

/// What to show before taking part, unless nothing is left and no installer waits to be told so.
fn left_to_do(rotation: &Rotation) -> Result<Option<String>> {
    let (node, phase) = (rotation.node, rotation.phase);
    if node.is_control_plane {
        let (plan, nodes) = (rotation.plan()?, node.admin_api()?.nodes()?);
        let waits = |node| NodeView::of(node).is_ok_and(|view| view.has_joined(rotation.id()));
        return Ok((!plan.is_empty() || nodes.iter().any(waits)).then(|| plan.to_string()));
    }
    let api = node.kubelet_api();
    let (view, shared) = (NodeView::of(&api.node(&node.name)?)?, Shared::get(&api)?);
    let mark = rotation::Mark::of(&view);
    let is_behind = shared.map_or(phase == Phase::Trust, |Shared { cas, done, .. }| {
        let stage = mark.filter(|mark| mark.id == rotation::id(&cas)).map(|mark| mark.stage);
        cas.contains_key(&Ca::Cluster) && done < Some(phase) && stage < Some(phase.stage())
    });
    Ok((is_behind || view.has_joined(rotation.id())).then(|| {
        format!(
            "Take part in the phase `{}`. The kubelet restarts, and pods go on running.\n",
            phase.name()
        )
    }))
}

fn redistribute(host: &Host, phase: Phase, record: &Record) -> Vec<String> {
    let inventory = Inventory::of(host);
    let mut lines = Vec::new();
    for (ca, succession) in &record.cas {
        let file =
            inventory.authority(*ca).map(|it| it.file.display().to_string()).unwrap_or_default();
        let old = format!("the old {ca} CA");
        lines.extend(match (phase, ca) {
            (Phase::Trust, Ca::Cluster) => vec![
                format!("Put {file}, which now has both CAs, into every kubeconfig and client outside the cluster."),
                "Replace every pod that uses the API, your CNI's included. CoreDNS and kube-proxy are done.".into(),
            ],
            (Phase::Trust, Ca::FrontProxy) => vec![format!("Give {file} to any aggregated API server that has its own copy.")],
            (Phase::Trust, Ca::Etcd) => vec![format!("Give {file} to etcd's other clients, such as backups and monitoring.")],
            (Phase::Reissue, Ca::Cluster) => vec![
                format!("Hand out {ADMIN_KUBECONFIG} again, wherever there are copies."),
                format!("Issue anew all that you signed with {old}: users' certificates, webhooks and the like."),
                "If workers have serving certificates from it, run `sealift-node certs renew --cluster --within 0d`.".into(),
            ],
            (Phase::Reissue, _) => vec![format!("Issue anew all that you signed with {old}, and replace copies of its client certificates.")],
            (Phase::Drop, Ca::Cluster) => vec![
                format!("Give clients {file} once more, and replace your pods, so that they too refuse the old CA."),
                format!("`kubeadm join` now takes --discovery-token-ca-cert-hash {}.", Digest::of(&succession.new.public_key)),
                "That hash is also the cluster's new ID: put it in the spec of bundles that are bound to this cluster.".into(),
                "Take a new etcd snapshot, and a new backup of the CAs: earlier ones hold the old.".into(),
            ],
            (Phase::Drop, _) => vec![format!("Give {file} once more to whoever has a copy.")],
        });
    }
    lines.extend(survey::notes(&inventory, host.system.now()));
    lines
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = self.phase.name();
        match self.changed {
            true => writeln!(f, "Done: the phase `{phase}` has ended.")?,
            false => writeln!(
                f,
                "Nothing to do: the phase `{phase}` has ended, or no rotation is under way."
            )?,
        }
        self.redistribute.iter().try_for_each(|line| writeln!(f, "  - {line}"))?;
        let next = match self.phase {
            Phase::Trust => Some(Phase::Reissue),
            Phase::Reissue => Some(Phase::Drop),
            Phase::Drop => None,
        };
        let mut next = next.iter().filter(|_| !self.redistribute.is_empty());
        next.try_for_each(|next| {
            writeln!(f, "Then run `sealift-node certs rotate-ca {}`.", next.name())
        })
    }
}

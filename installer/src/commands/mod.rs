//! The command line. Each subcommand has a file.

mod agent;
mod certs;
mod config;
mod confirm;
mod inventory;
mod manual;
mod pause;
pub mod plan;
mod push;
mod results;
pub mod rollback;
mod serve;
mod stage;
pub mod status;
mod trust;
pub mod upgrade;

use std::{path::PathBuf, sync::Arc};

use sealift_bundle::{
    Bundle,
    cli::{BaseArgs, BundleCommand, Output, TrustArgs},
};
use sealift_manifests::Result;

pub use self::{confirm::confirm, results::results};
use crate::{
    host::{Host, RealSystem},
    node::ThisNode,
};

/// Verifies a sealift bundle on a node, stages it, and upgrades the kubeadm cluster with it.
#[derive(Debug, clap::Parser)]
#[command(name = "sealift-node", version)]
#[command(after_help = "Exit codes: 0 done or nothing to do, 1 failed, 2 usage error, \
3 bundle not trusted or damaged, 4 refused before any change.\n\nThe runbook: `sealift-node manual runbook`.")]
pub struct Cli {
    /// The form of the result
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORM")]
    pub output: Output,
    /// For tests: the folder that stands for `/`.
    #[arg(long, global = true, hide = true, env = "SEALIFT_TEST_ROOT", default_value = "/")]
    test_root: PathBuf,
    #[command(subcommand)]
    command: Subcommand,
}

#[derive(Debug, clap::Subcommand)]
enum Subcommand {
    /// Manage the keys whose bundles this node accepts
    #[command(subcommand)]
    Trust(trust::Action),
    #[command(flatten)]
    Bundle(BundleCommand),
    /// Show what the builder needs to know of this cluster; it holds no secret
    Inventory(inventory::Args),
    /// Show what `upgrade` would do and what stands in its way; changes nothing
    Plan(plan::Args),
    /// Put a bundle's binaries and images on this node; nothing restarts
    Stage(stage::Args),
    /// For a machine that `stage --root` has baked: imports its images.
    #[command(hide = true)]
    FirstBoot,
    /// For `--cluster`: `verify`, and what `stage` and `upgrade` would have against the bundle.
    #[command(hide = true)]
    Admit(BundleArgs),
    /// Upgrade the cluster; run it on every node, in any order
    Upgrade(upgrade::Args),
    /// Show where this node, and on a control plane the cluster, stands
    Status(status::Args),
    /// Undo this node's last hop, or several
    Rollback(rollback::Args),
    #[command(hide = true)]
    RollbackPhase(rollback::PhaseArgs),
    /// List and renew certificates, and replace their CAs
    #[command(subcommand)]
    Certs(certs::Action),
    /// Let the running upgrade finish the nodes that it has begun, and start no other
    Pause,
    /// Let a paused upgrade go on
    Resume,
    /// Declare the control plane's flags and the kubelets' settings, so that upgrades keep them
    #[command(subcommand)]
    Config(config::Action),
    /// Run upgrades, configuration and renewals from resources, with no ssh
    #[command(subcommand)]
    Agent(agent::Action),
    /// Be a read-only registry of a bundle's images
    Serve(serve::Args),
    /// Copy a bundle's images into a registry
    Push(push::Args),
    /// Read or search the runbook and the other pages that are needed on site
    Manual(manual::Args),
}

/// A bundle that is to be applied to this node.
#[derive(Debug, Clone, clap::Args)]
pub struct BundleArgs {
    /// The bundle
    pub file: PathBuf,
    #[command(flatten)]
    pub trust: crate::admission::Rules,
}

impl BundleArgs {
    /// Verifies it, and refuses one that is replayed, expired or for another cluster.
    pub fn open(&self, host: &Host) -> Result<Bundle> {
        let bundle = self.trust.open(host, &self.file)?;
        host.say(format!("verified {}", bundle.title()));
        bundle.key_news().inspect(|news| host.say(news));
        if let Some(warning) = sealift_manifests::gates::unknown_minor(bundle.manifest().target()) {
            host.say(format!("warning: {warning}"));
        }
        Ok(bundle)
    }
}

/// A bundle that is only read, on a machine that need not be a node.
#[derive(Debug, Clone, clap::Args)]
pub struct SourceArgs {
    /// The bundle
    file: PathBuf,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    bases: BaseArgs,
}

impl SourceArgs {
    pub fn open(&self, host: &Host) -> Result<Bundle> {
        let bundle = self.trust.open(&self.file, host.root())?;
        let bundle = self.bases.attach(bundle, &self.trust, host.root())?;
        let images = bundle.manifest().images.values();
        bundle.require(images.flat_map(|image| image.platforms.values().flatten()).copied())?;
        host.say(format!("verified {}", bundle.title()));
        Ok(bundle)
    }
}

impl Cli {
    pub fn run(&self) -> Result<()> {
        let (host, output) =
            (Host::new(&self.test_root, Arc::new(RealSystem::under(&self.test_root))), self.output);
        output.check(matches!(&self.command, Subcommand::Bundle(own) if own.has_page()))?;
        match &self.command {
            Subcommand::Trust(action) => trust::run(&host, action, output),
            Subcommand::Bundle(command) => command.run(host.root(), output),
            Subcommand::Inventory(args) => inventory::run(&host, args, output),
            Subcommand::Plan(args) => plan::run(&host, args, output),
            Subcommand::Stage(args) => stage::run(&host, args, output),
            Subcommand::FirstBoot => crate::bake::first_boot::run(&host),
            Subcommand::Manual(args) => manual::run(args, output),
            Subcommand::Admit(args) => {
                let bundle = args.open(&host)?;
                if bundle.manifest().base.is_some() {
                    ThisNode::for_bundle(&host, &bundle)?;
                }
                output.print(&bundle.summary())
            }
            Subcommand::Upgrade(args) => upgrade::run(&host, args, output),
            Subcommand::Status(args) => status::run(&host, args, output),
            Subcommand::Rollback(args) => rollback::run(&host, args, output),
            Subcommand::RollbackPhase(args) => rollback::run_phase(&host, args, output),
            Subcommand::Certs(action) => certs::run(&host, action, output),
            Subcommand::Pause => pause::run(&host, true, output),
            Subcommand::Resume => pause::run(&host, false, output),
            Subcommand::Config(action) => config::run(&host, action, output),
            Subcommand::Agent(action) => agent::run(&host, action, output),
            Subcommand::Serve(args) => serve::run(&host, args, output),
            Subcommand::Push(args) => push::run(&host, args, output),
        }
    }
}

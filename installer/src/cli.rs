//! The command line: each subcommand, what runs it, and what it prints with `--output json`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, FromArgMatches};
use sealift_bundle::cli::{BundleCommand, Output};
use sealift_engine::remote::resume;
use sealift_host::history::{Fact, Origin, Run, forget, latest};
use sealift_host::{Host, RealSystem};
use sealift_manifests::Result;
use sealift_manifests::schema::Results;
use sealift_operations::bake::first_boot;
use sealift_operations::etcd_backup;
use sealift_operations::etcd_backup::Action;
use sealift_operations::rollback::Phase;

use crate::agent::command as agent;
use crate::commands::{
    BundleArgs, certs, config, history, inventory, manual, pause, plan, prepare, push, reboot,
    rehearse, rollback, serve, stage, status, trust, upgrade,
};

/// Verifies a sealift bundle on a node, stages it, and upgrades the kubeadm cluster with it.
#[derive(Debug, clap::Parser)]
#[command(name = "sealift-node", version)]
#[command(after_help = "Exit codes: 0 done or nothing to do, 1 failed, 2 usage error, \
3 bundle not trusted or damaged, 4 refused before any change, 5 stopped by --finish-by.\n\nThe runbook: `sealift-node manual runbook`.")]
pub struct Cli {
    /// The form of the result
    #[arg(
        long,
        global = true,
        overrides_with = "output",
        value_enum,
        default_value_t,
        value_name = "FORM"
    )]
    pub output: Output,
    /// Also show each command and request, as the log has them
    #[arg(long, global = true)]
    verbose: bool,
    /// For tests: the directory that stands for `/`.
    #[arg(long, global = true, hide = true, env = "SEALIFT_TEST_ROOT", default_value = "/")]
    test_root: PathBuf,
    #[command(subcommand)]
    command: Subcommand,
}

/// Each line is a variant for clap, the function that runs it, and its results for `schemas/`.
/// Hidden commands are how installers speak to each other, and have no schema.
macro_rules! subcommands {
    ($($(#[$attribute:meta])* $name:ident($args:ty) => $run:expr $(, $results:path)?;)*) => {
        #[derive(Debug, clap::Subcommand)]
        enum Subcommand {
            $($(#[$attribute])* $name($args),)*
        }

        impl Subcommand {
            fn run(&self, host: &Host, output: Output) -> Result<()> {
                match self {
                    $(Self::$name(args) => ($run as Runner<$args>)(host, args, output),)*
                }
            }
        }

        /// But for the commands that both programs have.
        pub fn results() -> Results {
            [$($($results(),)?)*].concat()
        }
    };
}

type Runner<Args> = fn(&Host, &Args, Output) -> Result<()>;

#[derive(Debug, clap::Args)]
struct NoArgs;

subcommands! {
    /// Manage the keys whose bundles this node accepts
    #[command(subcommand)]
    Trust(trust::Action) => trust::run, trust::results;
    #[command(flatten)]
    Bundle(BundleCommand) => |host, command, output| command.run(host.root(), output);
    /// Show what the builder needs to know of this cluster; it holds no secret
    Inventory(inventory::Args) => inventory::run, inventory::results;
    /// For `sealift rehearse` and `sealift build`.
    #[command(hide = true)]
    Rehearse(rehearse::Args) => rehearse::run;
    /// Show what `upgrade` would do and what stands in its way; changes nothing
    Plan(plan::Args) => plan::run, plan::results;
    /// Put a bundle's binaries and images on this node; nothing restarts
    Stage(stage::Args) => stage::run, stage::results;
    /// Make this blank machine ready for `kubeadm join` or `kubeadm init`, runtime included
    Prepare(prepare::Args) => prepare::run, prepare::results;
    /// For a machine that `stage --root` has baked: imports its images.
    #[command(hide = true)]
    FirstBoot(NoArgs) => |host, _, _| first_boot::run(host);
    /// For `--cluster`: `verify`, and what `stage` and `upgrade` would have against the bundle.
    #[command(hide = true)]
    Admit(BundleArgs) => |host, bundle, output| bundle.admit(host, output);
    /// Upgrade the cluster; run it on every node, in any order
    Upgrade(upgrade::Args) => upgrade::run, upgrade::results;
    /// Drain and reboot each node in turn; run it on every node, in any order
    Reboot(reboot::Args) => reboot::run, reboot::results;
    /// For the unit that goes on with a run after a boot.
    #[command(hide = true)]
    AfterBoot(NoArgs) => |host, _, _| resume::after_boot(host);
    /// Show where this node, and on a control-plane node the cluster, stands
    Status(status::Args) => status::run, status::results;
    /// List the runs that have changed this node, or show the record of one
    History(history::Args) => history::run, history::results;
    /// Undo this node's last hop, or several
    Rollback(rollback::Args) => rollback::run, rollback::results;
    #[command(hide = true)]
    RollbackPhase(rollback::PhaseArgs) => rollback::run_phase;
    /// Back up etcd with the keys that it needs, now or on a schedule, and restore it
    #[command(subcommand)]
    Backup(etcd_backup::Action) => etcd_backup::run, etcd_backup::results;
    /// List and renew certificates, and replace their CAs
    #[command(subcommand)]
    Certs(certs::Action) => certs::run, certs::results;
    /// Let the running upgrade finish the nodes that it has begun, and start no other
    Pause(NoArgs) => |host, _, output| pause::run(host, true, output), pause::results;
    /// Let a paused upgrade go on
    Resume(NoArgs) => |host, _, output| pause::run(host, false, output);
    /// Declare the control plane's flags and the kubelets' settings, so that upgrades keep them
    #[command(subcommand)]
    Config(config::Action) => config::run, config::results;
    /// Run upgrades, configuration and renewals from resources, with no ssh
    #[command(subcommand)]
    Agent(agent::Action) => agent::run, agent::results;
    /// Be a read-only registry of a bundle's images
    Serve(serve::Args) => serve::run, serve::results;
    /// Copy a bundle's images into a registry
    Push(push::Args) => push::run, push::results;
    /// Read or search the manual
    Manual(manual::Args) => |_, args, output| manual::run(args, output), manual::results;
}

impl Cli {
    /// Parses the command line, and runs it.
    pub fn main() -> ExitCode {
        let matches = Self::command().get_matches();
        let cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let names = std::iter::successors(matches.subcommand(), |(_, own)| own.subcommand());
        cli.output.finish(cli.run(Vec::from_iter(names.map(|(name, _)| name)).join(" ")))
    }

    fn run(&self, subcommand: String) -> Result<()> {
        self.output.check(match &self.command {
            Subcommand::Bundle(own) => own.has_page(),
            other => matches!(other, Subcommand::History(_)),
        })?;
        let system = || RealSystem::under(&self.test_root).verbose(self.verbose);
        let on = |system| Host::new(&self.test_root, Arc::new(system));
        let part = self.command.part();
        let operation = part.as_ref().map_or(subcommand, |part| part.of.into());
        let is_its_run = |run: &Run| {
            (&run.start.operation, &run.start.started_by) == (&operation, &Origin::first())
                && run.ended.is_none()
        };
        let begun = (part.as_ref().filter(|part| !part.is_first))
            .and_then(|_| latest(&on(system())).next().filter(is_its_run));
        let host = on(match begun {
            Some(run) => system().going_on_with(run),
            None => system().recording(operation),
        });
        let outcome = self.command.run(&host, self.output);
        if outcome.is_err() || part.is_none_or(|part| part.is_last) {
            host.system
                .record(Fact::End { ended: host.system.now(), error: outcome.clone().err() });
        }
        // Backups may be hourly, and their records would bury those that matter.
        if let (Ok(()), Subcommand::Backup(Action::Create(_) | Action::Scheduled)) =
            (&outcome, &self.command)
        {
            host.system.recorded().iter().try_for_each(|run| forget(&host, run))?;
        }
        outcome
    }
}

/// One of the processes by which another node's command works here. They share one record.
struct Part {
    of: &'static str,
    is_first: bool,
    is_last: bool,
}

impl Subcommand {
    fn part(&self) -> Option<Part> {
        use etcd_backup::phase::Phase::{Check, Finish};
        let (of, is_first, is_last) = match self {
            Self::Backup(Action::Phase(args)) => {
                ("backup restore", args.phase == Check, args.phase == Finish)
            }
            Self::RollbackPhase(args) => {
                ("rollback", args.phase == Phase::Check, args.phase == Phase::Finish)
            }
            _ => return None,
        };
        Some(Part { of, is_first, is_last })
    }
}

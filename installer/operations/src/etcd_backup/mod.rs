//! `sealift-node backup`: etcd's data with the files that a control-plane node needs to serve it.
//! See `docs/backups.md`.
//!
//! A restore must work with no API server, so like a rollback it goes in phases, and not through a
//! leader.

mod archive;
mod create;
mod files;
pub mod phase;
mod restore;
mod schedule;

pub use phase::refuse_if_unfinished;
use sealift_bundle::cli::Output;
use sealift_host::Host;
use sealift_manifests::{Result, prints};

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Back up etcd with this control-plane node's keys and manifests, and restore it on trial
    Create(create::Args),
    /// Have systemd do that regularly
    Schedule(schedule::Args),
    /// Put the cluster back to a backup, on its own control-plane nodes or on a blank machine
    Restore(restore::Args),
    #[command(hide = true)]
    Phase(phase::Args),
    /// For the timer.
    #[command(hide = true)]
    Scheduled,
}

prints! {
    "backup create": create::Created;
    "backup schedule": schedule::Scheduled;
    "backup restore": restore::Restored;
}

pub fn run(host: &Host, action: &Action, output: Output) -> Result<()> {
    match action {
        Action::Create(args) => output.print(&create::run(host, args)?),
        Action::Schedule(args) => output.print(&schedule::run(host, args)?),
        Action::Restore(args) => output.print(&restore::run(host, args)?),
        Action::Phase(args) => phase::run(host, args).and_then(|()| output.print(&"done")),
        Action::Scheduled => output.print(&create::run(host, &schedule::stored(host)?)?),
    }
}

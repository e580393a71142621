//! `--cluster`: one control plane works on the other nodes, over the system's `ssh`.
//!
//! Only starting and watching go over ssh. The installers coordinate through the API as always.

mod attach;
mod copy;
mod flags;
mod invoker;
mod kit;
mod launch;
pub mod operation;
pub mod plan;
mod ssh;
pub mod unit;
pub mod upgrade;
mod workspace;

pub use attach::NodeOutcome;
pub use copy::Source;
pub use flags::ClusterArgs;
pub use launch::runs_already;
pub use ssh::{Peer, Ssh, SshOptions, all_or_report, reply};
pub use workspace::Workspace;

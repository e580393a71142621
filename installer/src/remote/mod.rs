//! `--cluster`: one control plane works on the other nodes, over the system's `ssh`.

mod copy;
mod invoker;
mod ssh;
mod workspace;

pub use copy::Source;
pub use ssh::{Peer, Ssh, SshOptions, all_or_report};
pub use workspace::Workspace;

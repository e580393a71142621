//! The agent: the ordinary commands, started by a resource. See `docs/agent.md`.
//!
//! On each node a pod with no privilege, the [`courier`], copies the resources into the [`inbox`].
//! A host [`service`] believes nothing of what it finds there, runs the commands, and writes its
//! [`report`] on its own Node. Control-plane nodes turn the reports into the [`status`].

pub mod command;
pub mod command_line;
pub mod courier;
pub mod duty;
pub mod guard;
pub mod image;
pub mod inbox;
pub mod install;
pub mod objects;
pub mod peers;
pub mod report;
pub mod service;
pub mod status;
pub mod tasks;
pub mod window;

/// Where the operator puts a bundle, on any one node.
pub const BUNDLES: &str = "/var/lib/sealift/bundles";
/// What the service keeps across a power cut.
const DIRECTORY: &str = "/var/lib/sealift/agent";

/// What root decides for one node. No resource can change it.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Settings {
    /// The TCP port on which nodes give each other a bundle
    #[arg(long, value_name = "PORT", default_value = "10271", value_parser = clap::value_parser!(u16).range(1..))]
    pub peer_port: u16,
    /// The largest bundle that a node takes from another
    #[arg(long, value_name = "GIB", default_value = "32")]
    pub max_bundle_gib: u32,
}

impl Settings {
    pub fn flags(self) -> [String; 2] {
        [
            format!("--peer-port={}", self.peer_port),
            format!("--max-bundle-gib={}", self.max_bundle_gib),
        ]
    }
}

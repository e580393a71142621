//! What a node needs to work on a bundle: an installer, the bundle, and the keys of `--trust`.

use std::path::{self, PathBuf};

use sealift_bundle::Bundle;
use sealift_manifests::{Error, IoContext, Result};
use serde::de::IgnoredAny;

use super::{Peer, Source, Ssh, Workspace};
use crate::{commands::BundleArgs, host::Command};

pub struct Kit<'a> {
    pub workspace: Workspace<'a>,
    pub bundle: &'a Bundle,
    path: PathBuf,
    source: Source<'static>,
    keys: Vec<Source<'static>>,
    flags: Vec<String>,
}

/// Where the kit is on one node.
pub struct Delivered {
    installer: Command,
    bundle_and_keys: Vec<String>,
}

impl<'a> Kit<'a> {
    pub fn new(
        ssh: &'a Ssh,
        purpose: &'static str,
        bundle: &'a Bundle,
        args: &BundleArgs,
    ) -> Result<Self> {
        let path = path::absolute(bundle.path()).at("find", bundle.path())?;
        Ok(Self {
            workspace: Workspace::new(ssh, purpose)?,
            bundle,
            source: Source::file(&path)?,
            path,
            flags: args.trust.flags(),
            keys: args
                .trust
                .keys
                .trust
                .iter()
                .map(|key| Source::file(key))
                .collect::<Result<_>>()?,
        })
    }

    /// Sends whatever `peer` lacks. With shared media, the bundle is not among that.
    pub fn deliver(&self, peer: &Peer) -> Result<Delivered> {
        let (workspace, ssh) = (&self.workspace, self.workspace.ssh);
        let installer = workspace.installer(peer, Some(self.bundle))?;
        let bundle = match ssh.is_this_node(peer) || ssh.holds(peer, &self.source, &self.path)? {
            true => self.path.clone(),
            false => workspace.put(peer, &self.source, "bundle.sealift")?,
        };
        let mut bundle_and_keys = vec![bundle.display().to_string()];
        for (number, key) in self.keys.iter().enumerate() {
            let path = workspace.put(peer, key, &format!("key-{number}.pub"))?;
            bundle_and_keys.push(format!("--trust={}", path.display()));
        }
        bundle_and_keys.extend(self.flags.clone());
        Ok(Delivered { installer: installer.timeout(self.source.patience()), bundle_and_keys })
    }

    /// Delivers, and has the node verify and admit the bundle. This node has done so already.
    pub fn deliver_verified(&self, peer: &Peer) -> Result<Delivered> {
        let (ssh, delivered) = (self.workspace.ssh, self.deliver(peer)?);
        if !ssh.is_this_node(peer) {
            match ssh.ask::<IgnoredAny>(peer, delivered.command("admit")) {
                // A node of another architecture runs the bundle's installer, which may be older.
                Err(error) if error.message.contains("unrecognized subcommand") => {
                    refuse_newer_rules(ssh, peer)?;
                    ssh.ask::<IgnoredAny>(peer, delivered.command("verify"))?
                }
                admitted => admitted?,
            };
        }
        Ok(delivered)
    }
}

/// An installer from before quorums and the record of applied bundles would pass over both.
fn refuse_newer_rules(ssh: &Ssh, peer: &Peer) -> Result<()> {
    for file in ["/etc/sealift/trusted/policy.json", crate::admission::LEDGER] {
        if ssh.run(peer, &Command::new("test").args(["-e", file]), None)?.code != Some(1) {
            return Err(Error::refused(format!(
                "the bundle's installer is too old to obey {file}"
            ))
            .hint("run `sealift-node upgrade` on that node itself, without --cluster"));
        }
    }
    Ok(())
}

impl Delivered {
    /// `sealift-node SUBCOMMAND FILE --trust…`
    pub fn command(&self, subcommand: &str) -> Command {
        self.installer.clone().arg(subcommand).args(&self.bundle_and_keys)
    }
}

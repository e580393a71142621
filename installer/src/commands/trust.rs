//! `sealift-node trust`.

use std::{fmt, path::PathBuf};

use sealift_bundle::{
    cli::Output,
    trust_store::{TrustStore, read_public_key},
};
use sealift_manifests::{Error, Result};
use serde::Serialize;

use crate::host::Host;

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Accept bundles that this key has signed
    Add {
        #[arg(value_name = "KEY.pub")]
        key: PathBuf,
    },
    /// Show the trusted keys
    List,
    /// Stop accepting a key
    Remove {
        /// As `trust list` shows it
        fingerprint: String,
    },
}

/// The trust store after the command.
#[derive(Serialize)]
struct Trusted {
    changed: bool,
    keys: Vec<Key>,
}

#[derive(Serialize)]
struct Key {
    fingerprint: String,
    comment: String,
}

pub fn run(host: &Host, action: &Action, output: Output) -> Result<()> {
    let store = TrustStore::under(host.root());
    let changed = match action {
        Action::Add { key } => store.add(&read_public_key(key)?)?,
        Action::List => false,
        Action::Remove { fingerprint } => {
            let key = store.keys()?.into_iter().find(|key| key.fingerprint() == fingerprint.trim());
            let unknown = || {
                Error::usage(format!("no trusted key has the fingerprint {fingerprint}"))
                    .hint("see `sealift-node trust list`")
            };
            store.remove(&key.ok_or_else(unknown)?)?;
            true
        }
    };
    let keys = store
        .keys()?
        .iter()
        .map(|key| Key { fingerprint: key.fingerprint(), comment: key.comment() })
        .collect();
    output.print(&Trusted { changed, keys })
}

impl fmt::Display for Trusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.keys.is_empty() {
            return writeln!(
                f,
                "No key is trusted. Add one with `sealift-node trust add KEY.pub`."
            );
        }
        writeln!(f, "Trusted keys:")?;
        self.keys.iter().try_for_each(|key| writeln!(f, "  {} {}", key.fingerprint, key.comment))
    }
}

//! `sealift keygen`.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_bundle::destination::{Destination, Kind};
use sealift_manifests::Result;
use sealift_signing::SigningKey;
use serde::Serialize;

use crate::signer::KEY_COMMENT;

const PRIVATE: Kind = Kind { name: "a key", is_private: true, replaces: None };
const PUBLIC: Kind = Kind { is_private: false, ..PRIVATE };

/// The arguments.
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the private key; the public one goes to KEY.pub
    key: PathBuf,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    private_key: String,
    public_key: String,
    fingerprint: String,
}

impl Args {
    /// Writes both files, or neither.
    pub fn run(self, output: Output) -> Result<()> {
        let key = SigningKey::generate(KEY_COMMENT)?;
        let public = self.key.with_added_extension("pub");
        let private_file = Destination::check(&self.key, PRIVATE, &[])?;
        let public_file = Destination::check(&public, PUBLIC, std::slice::from_ref(&self.key))?;
        private_file.create(key.to_openssh())?;
        public_file.create(key.public().to_openssh()).inspect_err(|_| {
            let _ = std::fs::remove_file(private_file.path());
        })?;
        output.print(&Report {
            private_key: self.key.display().to_string(),
            public_key: public.display().to_string(),
            fingerprint: key.public().fingerprint(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Private key  {} (keep it secret, and off the nodes)", self.private_key)?;
        writeln!(f, "Public key   {} (every node needs it)", self.public_key)?;
        writeln!(f, "Fingerprint  {}", self.fingerprint)
    }
}

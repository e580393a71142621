//! `sealift keygen`.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_manifests::Result;
use sealift_signing::SigningKey;
use serde::Serialize;

use super::new_file;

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
        let key = SigningKey::generate("sealift")?;
        let public = self.key.with_added_extension("pub");
        new_file::create(&self.key, 0o600, key.to_openssh())?;
        new_file::create(&public, 0o644, key.public().to_openssh()).inspect_err(|_| {
            let _ = std::fs::remove_file(&self.key);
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

//! The commands that only read a bundle.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use sealift_manifests::Result;
use sealift_signing::TrustPolicy;
use serde::Serialize;

use super::{Output, review};
use crate::{
    Bundle, Summary,
    trust_store::{TrustStore, read_public_key},
};

/// Subcommands for either program to flatten into its own.
#[derive(Debug, clap::Subcommand)]
pub enum BundleCommand {
    /// Check a bundle's signature and every byte of its content
    Verify {
        /// The bundle
        file: PathBuf,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Show what a bundle holds; it is verified only with --trust
    Inspect {
        /// The bundle
        file: PathBuf,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Show what changed from one bundle to another; they are verified only with --trust
    Diff {
        /// The earlier bundle
        old: PathBuf,
        /// The later bundle
        new: PathBuf,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Verify a bundle and unpack it: DIR/bin/VERSION/ARCH/NAME, and the OCI layout DIR/images
    Extract {
        /// The bundle
        file: PathBuf,
        /// The folder to write into
        dir: PathBuf,
        #[command(flatten)]
        trust: TrustArgs,
    },
    /// Verify a bundle and print its bill of materials, a CycloneDX document in JSON
    Sbom {
        /// The bundle
        file: PathBuf,
        #[command(flatten)]
        trust: TrustArgs,
    },
}

/// The `--trust` flag.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct TrustArgs {
    /// Trust this public key instead of the machine's trust store; may be repeated
    #[arg(long, value_name = "KEY.pub")]
    pub trust: Vec<PathBuf>,
}

impl TrustArgs {
    /// Verifies a bundle against the keys given, or else those of the machine at `root`.
    pub fn open(&self, file: &Path, root: &Path) -> Result<Bundle> {
        let keys = match &self.trust[..] {
            [] => TrustStore::under(root).keys()?,
            paths => paths.iter().map(|path| read_public_key(path)).collect::<Result<_>>()?,
        };
        Bundle::open(file, &TrustPolicy::any_of(keys))
    }
}

#[derive(Serialize)]
struct Extracted {
    bundle: Summary,
    directory: String,
}

impl fmt::Display for Extracted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Extracted {} {} to {}", self.bundle.name, self.bundle.version, self.directory)
    }
}

impl BundleCommand {
    /// Whether it takes `--output html`.
    pub fn has_page(&self) -> bool {
        matches!(self, Self::Verify { .. } | Self::Inspect { .. } | Self::Diff { .. })
    }

    /// Runs the command on the machine whose root folder is `root`.
    pub fn run(&self, root: &Path, output: Output) -> Result<()> {
        match self {
            Self::Verify { file, trust } if output == Output::Html => {
                Output::write(&trust.open(file, root)?.review().to_html())
            }
            Self::Verify { file, trust } => output.print(&trust.open(file, root)?.summary()),
            Self::Inspect { file, trust } => review::inspect(file, trust, root, output),
            Self::Diff { old, new, trust } => review::diff([old, new], trust, root, output),
            Self::Sbom { file, trust } => super::sbom::print(&trust.open(file, root)?),
            Self::Extract { file, dir, trust } => {
                let bundle = trust.open(file, root)?;
                crate::extract(&bundle, dir)?;
                output.print(&Extracted {
                    bundle: bundle.summary(),
                    directory: dir.display().to_string(),
                })
            }
        }
    }
}

//! `sealift rotate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use sealift_bundle::cli::Output;
use sealift_bundle::trust_store::read_public_key;
use sealift_manifests::{Error, Result};
use sealift_signing::rotation::{Change, Draft, KeySet, Rotation};
use sealift_signing::{PublicKey, TrustPolicy};

use super::sign::{Report, rotation_report};
use crate::terms;

/// The arguments.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Args {
    /// The file of all rotations so far; the first rotation makes it
    file: PathBuf,
    /// Trust this key from now on; may be repeated
    #[arg(long, group = "change", value_name = "KEY.pub")]
    add: Vec<PathBuf>,
    /// Stop trusting this key; may be repeated
    #[arg(long, group = "change", value_name = "KEY.pub")]
    remove: Vec<PathBuf>,
    /// Stop trusting this key for good; may be repeated
    #[arg(long, group = "change", value_name = "KEY.pub")]
    revoke: Vec<PathBuf>,
    /// How many keys must sign from now on [default: as before]
    #[arg(long, group = "change", value_name = "K")]
    quorum: Option<NonZeroUsize>,
    /// A key that the nodes trust now; may be repeated
    #[arg(long, value_name = "KEY.pub", help_heading = "For the first rotation")]
    from: Vec<PathBuf>,
    /// The quorum that the nodes have now [default: 1]
    #[arg(long, value_name = "K", requires = "from", help_heading = "For the first rotation")]
    from_quorum: Option<NonZeroUsize>,
}

impl Args {
    /// Appends a rotation that nobody has signed yet.
    pub fn run(self, output: Output) -> Result<()> {
        let change = Change {
            add: keys(&self.add)?,
            remove: keys(&self.remove)?,
            revoke: keys(&self.revoke)?,
            quorum: self.quorum.map(usize::from),
        };
        let (path, name) = (&self.file, self.file.display());
        let destination = terms::draft_destination(path)?;
        let exists = path.metadata().is_ok_and(|file| file.len() > 0);
        let draft = match (exists, self.from.is_empty()) {
            (true, true) => {
                let mut draft = terms::read_draft(path)?;
                draft.rotate(&change).map_err(|error| terms::about(error, path))?;
                draft
            }
            (false, false) => {
                let keys = TrustPolicy::any_of(keys(&self.from)?).valid_keys();
                let from = KeySet { quorum: self.from_quorum.map_or(1, usize::from), keys };
                Draft::new(Rotation::first(from, &change)?)
            }
            (true, false) => {
                return Err(Error::usage(format!("{name} exists, and names the current keys"))
                    .hint("leave --from out: it is for the first rotation"));
            }
            (false, true) => {
                return Err(Error::usage(format!("{name} does not exist, or is empty")).hint(
                    "check the path; or, for the first rotation, name the nodes' keys with --from",
                ));
            }
        };
        destination.write(draft.to_bytes())?;
        super::sign::show(&draft.newest().rotation);
        output.print(&Report { written: vec![name.to_string()], ..rotation_report(&draft) })
    }
}

fn keys(paths: &[PathBuf]) -> Result<Vec<PublicKey>> {
    paths.iter().map(|path| read_public_key(path)).collect()
}

//! The flag that says where a delta's base is.

use std::path::{Path, PathBuf};

use sealift_manifests::Result;

use super::TrustArgs;
use crate::{Bases, Bundle};

/// `--base`.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct BaseArgs {
    /// The bundle that a delta was built on, unless it lies in the same directory or this node has
    /// staged it; may be repeated
    #[arg(long, value_name = "OLD")]
    pub base: Vec<PathBuf>,
}

impl BaseArgs {
    /// Gives `bundle` these bases, and all else that the machine at `root` has for it.
    pub fn attach(&self, bundle: Bundle, trust: &TrustArgs, root: &Path) -> Result<Bundle> {
        let policy = || trust.policy(root);
        let bases = Bases::gather(&bundle, &self.base, policy, root)?;
        Ok(bundle.with_bases(bases))
    }

    /// If a base is given, makes all of a delta's content and checks it against its digests.
    pub(super) fn prove(&self, bundle: Bundle, trust: &TrustArgs, root: &Path) -> Result<Bundle> {
        if self.base.is_empty() {
            return Ok(bundle);
        }
        let bundle = self.attach(bundle, trust, root)?;
        bundle.check_rebuilt().map(|()| bundle)
    }
}

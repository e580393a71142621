//! `sealift lock`.

use std::fmt;

use sealift_bundle::cli::Output;
use sealift_manifests::lock::Lock;
use sealift_manifests::{Result, text};
use serde::Serialize;

use super::options::{FetchOptions, SpecOption};
use crate::project::Project;
use crate::resolve::resolve;
use crate::sources::packages;

/// The arguments.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecOption,
    #[command(flatten)]
    fetch: FetchOptions,
}

#[derive(Serialize)]
struct Report {
    file: String,
    changed: bool,
    #[serde(flatten)]
    lock: Lock,
}

impl Args {
    /// Resolves everything anew. The file is touched only if a pin moved.
    pub fn run(self, output: Output) -> Result<()> {
        let project = Project::load(&self.spec.path)?;
        let fetcher = self.fetch.fetcher()?;
        let (lock, addons) = resolve(&fetcher, &project, None)?;
        addons.warn(&fetcher);
        packages::warn(&fetcher, &lock);
        // A lock that cannot be read, as after a merge conflict, is replaced like any other.
        let changed = project.read_lock().ok().flatten().as_ref() != Some(&lock);
        if changed {
            project.write_lock(&lock)?;
        }
        output.print(&Report { file: project.lock_path.display().to_string(), changed, lock })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.changed { "now pins" } else { "is unchanged, and pins" };
        let hops = text::list(self.lock.hops.iter().map(|hop| hop.version));
        writeln!(
            f,
            "{} {state} Kubernetes {hops} and {} images",
            self.file,
            self.lock.images.len()
        )?;
        if !self.lock.addons.content.is_empty() {
            writeln!(f, "  with {}", text::list(self.lock.addons.content.keys()))?;
        }
        self.lock.packages.iter().try_for_each(|set| {
            let count = text::count(set.packages.len(), "package");
            writeln!(f, "  with {count} for {} on {}", set.system, set.platform)
        })
    }
}

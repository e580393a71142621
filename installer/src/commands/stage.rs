//! `sealift-node stage`.

use std::fmt;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_manifests::{NodeName, Result, text};
use serde::Serialize;

use super::BundleArgs;
use crate::{
    host::Host,
    job::Job,
    options::Options,
    steps::stage::{self, Staged},
    store,
};

#[derive(Serialize, JsonSchema)]
pub(crate) struct Outcome {
    node: NodeName,
    changed: bool,
    #[serde(flatten)]
    staged: Staged,
}

pub fn run(host: &Host, args: &BundleArgs, output: Output) -> Result<()> {
    let (bundle, options) = (args.open(host)?, Options::default());
    let job = Job::new(host, &bundle, &options)?;
    // A bundle that could never upgrade this node is refused now, not in the maintenance window.
    job.own_outlook()?;
    host.system.take_over(host.root())?;
    let staged = stage::run(&job)?;
    store::blobs::keep(&job.node, &bundle, staged.hops.first().copied().unwrap_or(job.target()))?;
    output.print(&Outcome { node: job.node.name, changed: staged.changed(), staged })
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, hops) = (&self.node, text::list(&self.staged.hops));
        if !self.changed {
            return writeln!(f, "Nothing to do: {node} has {hops} staged already.");
        }
        let images = self.staged.images.iter().filter(|name| name.digest().is_some()).count();
        let packages = Some(self.staged.packages).filter(|count| *count > 0);
        let programs = text::count(self.staged.binaries, "program");
        writeln!(
            f,
            "Staged {hops} on {node}: {} and {}.",
            text::list([programs].into_iter().chain(packages.map(|n| text::count(n, "package")))),
            text::count(images, "image")
        )
    }
}

//! `sealift-node stage`.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use sealift_bundle::cli::Output;
use sealift_engine::finding;
use sealift_host::Host;
use sealift_host::flags::absolute;
use sealift_manifests::{Error, ErrorKind, NodeName, Result, prints, text};
use sealift_operations::bake::{self, Recipe};
use sealift_operations::job::Job;
use sealift_operations::job::options::Options;
use sealift_operations::upgrade::observed;
use sealift_operations::upgrade::preflight::{CONTAINERD_VERSION, containerd_version};
use sealift_operations::upgrade::steps::stage::{Staged, Staging};
use sealift_operations::upgrade::steps::stage_offline;
use sealift_this_node::kept_blobs;
use sealift_this_node::runtime::Runtime;
use serde::Serialize;

use super::{BundleArgs, prepare};

const BAKING: &str = "Baking a machine image";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(mut_group("Recipe", |it| it.requires("root")))]
pub struct Args {
    #[command(flatten)]
    bundle: BundleArgs,
    /// Say what this node lacks, and change nothing
    #[arg(long, conflicts_with = "root")]
    dry_run: bool,
    /// Accept the findings of this preflight check
    #[arg(long, value_name = "NAME", value_parser = [CONTAINERD_VERSION], conflicts_with = "root")]
    skip_check: Option<String>,
    /// Install into this root filesystem, so that a machine made from it can join with no network
    #[arg(long, value_name = "DIR", value_parser = absolute, help_heading = BAKING)]
    root: Option<PathBuf>,
    #[command(flatten, next_help_heading = BAKING)]
    recipe: Recipe,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Outcome {
    node: NodeName,
    changed: bool,
    /// The rest says what would be done.
    #[serde(rename = "dryRun", default, skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    #[serde(flatten)]
    staged: Staged,
}

prints!("stage": Outcome, bake::Baked);

pub fn run(host: &Host, args: &Args, output: Output) -> Result<()> {
    if let Some(root) = &args.root {
        return output.print(&prepare::bake(host, &args.bundle, root, &args.recipe)?);
    }
    let (bundle, options) = (args.bundle.open(host)?, Options::default());
    let job = Job::new(host, &bundle, &options)?;
    // A bundle that could never upgrade this node is refused now, not in the maintenance window.
    let mut is_offline = false;
    let staging = Staging::observe(&job, || match observed::this_node(&job) {
        Err(outage) if outage.kind == ErrorKind::Failed => {
            host.say(format!(
                "going by this node's own files, since the cluster cannot be asked: {outage}"
            ));
            is_offline = true;
            stage_offline::configuration(&job)
        }
        observed => Ok(observed?.config),
    })?;
    // Images that are not protected are still better than none, for a node that is down.
    if let Runtime::Containerd(containerd) = &staging.runtime
        && let Some(finding) = containerd_version::ignores_pins(containerd.version)
        && !is_offline
    {
        let finding = finding.named(CONTAINERD_VERSION);
        if args.skip_check.is_none() {
            return Err(finding::refusal(&[finding]));
        }
        finding.record_as_accepted(host);
    }
    let (dry_run, lost) = (args.dry_run, staging.lost.clone());
    let staged = if dry_run {
        staging.preview()?
    } else {
        host.system.take_over(host.root())?;
        let staged = staging.run()?;
        let since = staged.hops.first().copied().unwrap_or(job.target());
        kept_blobs::keep(&job.node, &bundle, since)?;
        staged
    };
    output.print(&Outcome { node: job.node.name, changed: staged.changed(), dry_run, staged })?;
    if lost.is_empty() {
        return Ok(());
    }
    let message = format!(
        "this node's pods cannot start without {}, which neither the node nor the bundle has",
        text::list(lost)
    );
    Err(Error::failed(message).hint("stage the bundle that brought this node to its version, with --allow-older; or copy those images from another node"))
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let node = &self.node;
        let hops = match &self.staged.hops[..] {
            [] => "the bundle".into(),
            hops => text::list(hops),
        };
        if !self.changed {
            return writeln!(f, "Nothing to do: {node} has {hops} staged already.");
        }
        // A bundle's image is there under a tag and its digest. One that was only pinned may have just a tag.
        let (by_digest, tags): (Vec<_>, Vec<_>) =
            self.staged.images.iter().partition(|it| it.digest().is_some());
        let alone = tags.iter().filter(|tag| by_digest.iter().all(|it| it.name() != tag.name()));
        let images = by_digest.len() + alone.count();
        let packages = Some(self.staged.packages).filter(|count| *count > 0);
        let programs = text::count(self.staged.binaries, "program");
        writeln!(
            f,
            "{} {hops} on {node}: {} and {}.",
            if self.dry_run { "Would stage" } else { "Staged" },
            text::list([programs].into_iter().chain(packages.map(|n| text::count(n, "package")))),
            text::count(images, "image")
        )
    }
}

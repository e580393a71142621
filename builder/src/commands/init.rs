//! `sealift init`.

use std::fmt;

use sealift_bundle::cli::Output;
use sealift_manifests::Result;
use serde::Serialize;

use super::{new_file, options::SpecOption};

/// The arguments.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecOption,
}

#[derive(Serialize)]
struct Report {
    spec: String,
}

impl Args {
    /// Writes the spec, unless there is one.
    pub fn run(self, output: Output) -> Result<()> {
        new_file::create(&self.spec.path, 0o644, include_str!("init.yaml"))?;
        output.print(&Report { spec: self.spec.path.display().to_string() })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Wrote {}. Set its versions, then run `sealift build --key KEY -o FILE`.",
            self.spec
        )
    }
}

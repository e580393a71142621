//! The `sealift` command.

use std::process::ExitCode;

use clap::Parser;
use sealift_manifests::redact;

fn main() -> ExitCode {
    let refusal = match sealift::Cli::try_parse() {
        Ok(cli) => return cli.run(),
        Err(refusal) => refusal,
    };
    // clap quotes an argument that it has no use for, and that may be a key or a password.
    let (said, shown) = (refusal.to_string(), redact::message(&refusal.to_string()));
    if said == shown || !refusal.use_stderr() {
        refusal.exit();
    }
    eprintln!("{}", shown.trim_end());
    ExitCode::from(2)
}

//! The `sealift` command.

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    sealift::Cli::parse().run()
}

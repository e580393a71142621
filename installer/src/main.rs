use std::process::ExitCode;

use clap::Parser;
use sealift_node::commands::Cli;

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.output.finish(cli.run())
}

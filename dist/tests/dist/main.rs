//! What is generated is current and true, and the packages hold what they should.

mod generated;
mod packages;
#[path = "../../../tests/programs.rs"]
mod programs;

const DIST: &str = env!("CARGO_BIN_EXE_sealift-dist");
const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

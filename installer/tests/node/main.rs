//! The real steps and planner on a simulated node, through two hops.

mod cuts;
mod failures;
mod fake;
#[path = "../support/mod.rs"]
mod support;
mod upgrade;

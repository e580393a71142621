//! Restarting this node's static pods, and seeing them come up.

pub mod leader_leases;
pub mod readiness;
pub mod restart;
pub mod startup;

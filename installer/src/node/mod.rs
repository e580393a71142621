//! What this node is, found out by looking.

pub mod container;
pub mod containerd;
pub mod cri_annotation;
pub mod crio;
mod daemon;
pub mod dry_run;
pub mod etcd;
pub mod etcd_snapshot;
mod etcd_trouble;
pub mod eviction;
pub mod identity;
pub mod image_program;
pub mod kept_blobs;
pub mod kubelet;
pub mod kubelet_flags;
pub mod kubelet_health;
pub mod kubelet_trial;
pub mod kubespray;
mod leader_leases;
mod memory_program;
pub mod observe;
pub mod old_kubelet;
pub mod private_key;
pub mod readiness;
pub mod restart;
pub mod restore_tool;
pub mod runtime;
pub mod startup;
pub mod static_pods;
mod this_node;
pub mod x509;

pub use memory_program::MemoryProgram;
pub use this_node::ThisNode;

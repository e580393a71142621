//! `stage --dry-run` against `stage`.

use sealift_node::{
    job::Job,
    steps::stage::{self, Staging},
};
use serde_json::json;

use crate::{
    cuts::assert_in_state,
    fake::FakeNode,
    upgrade::{BUNDLE, START, options},
};

#[test]
fn a_dry_run_foretells_what_staging_does() {
    for is_control_plane in [true, false] {
        let (node, options) = (FakeNode::new(is_control_plane, START), options());
        let (job, before) = (Job::new(&node.host, &BUNDLE, &options).unwrap(), node.end_state());
        let config = || job.node.kubelet_api().cluster_configuration();
        let preview = || Staging::observe(&job, config).unwrap().preview().unwrap();
        let foretold = preview();
        assert_in_state(&node, &before);
        assert_eq!(json!(foretold), json!(stage::run(&job).unwrap()));
        assert!(foretold.changed() && !preview().changed());
    }
}

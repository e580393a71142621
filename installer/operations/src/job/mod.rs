//! What is given to all that works from a bundle: this node, the verified bundle, and the operator's
//! choices.

pub mod options;

use sealift_bundle::Bundle;
use sealift_host::Host;
use sealift_manifests::{Result, Version};
use sealift_this_node::ThisNode;

use crate::job::options::Options;

pub struct Job<'a> {
    pub node: ThisNode,
    pub bundle: &'a Bundle,
    pub options: &'a Options,
}

impl<'a> Job<'a> {
    pub fn new(host: &Host, bundle: &'a Bundle, options: &'a Options) -> Result<Self> {
        Ok(Self { node: ThisNode::for_bundle(host, bundle)?, bundle, options })
    }

    pub fn target(&self) -> Version {
        self.bundle.manifest().target()
    }
}

//! A cluster's ID: the SHA-256 of its CA's public key, as `kubeadm join` takes it in
//! `--discovery-token-ca-cert-hash`. Every node knows it without asking a server.

use sealift_manifests::{Digest, Error, Result};

use crate::{
    certs::Certificate,
    host::Host,
    node::{KUBELET_KUBECONFIG, kubeconfig::Kubeconfig},
};

/// One for each CA that the kubelet trusts: at least one, and more while the CA is being replaced.
pub fn all(host: &Host) -> Result<Vec<Digest>> {
    let pem = match host.exists(KUBELET_KUBECONFIG) {
        true => Kubeconfig::read(host, KUBELET_KUBECONFIG)?.certificate_authority(host)?,
        false => None,
    };
    let ids = Certificate::all_in(&pem.unwrap_or_default())
        .into_iter()
        .map(|ca| Digest::of(ca.public_key));
    Some(Vec::from_iter(ids)).filter(|ids| !ids.is_empty()).ok_or_else(|| {
        Error::refused(format!(
            "this node's cluster is not known: no CA is in {KUBELET_KUBECONFIG}"
        ))
        .hint("run this command as root on a node that has joined the cluster")
    })
}

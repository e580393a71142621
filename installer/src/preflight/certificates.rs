//! Every certificate that this node's components use is valid now.

use std::{collections::BTreeSet, path::Path};

use jiff::Timestamp;
use sealift_manifests::Result;
use x509_parser::pem::Pem;

use super::{Finding, NodeSubject};
use crate::{
    host::Host,
    node::{kubeconfig::Kubeconfig, static_pods},
};

/// The flags by which static pods name certificates, wherever those are kept.
const FLAGS: [&str; 10] = [
    "tls-cert-file",
    "client-ca-file",
    "kubelet-client-certificate",
    "proxy-client-cert-file",
    "requestheader-client-ca-file",
    "etcd-cafile",
    "etcd-certfile",
    "cert-file",
    "peer-cert-file",
    "trusted-ca-file",
];
const FILES: [&str; 2] =
    ["/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/etcd/healthcheck-client.crt"];
const KUBECONFIGS: [&str; 4] = ["admin", "controller-manager", "scheduler", "kubelet"];

pub fn check(subject: &NodeSubject) -> Result<Vec<Finding>> {
    of(&subject.job.node.host)
}

/// Needs no API server.
pub fn of(host: &Host) -> Result<Vec<Finding>> {
    let mut files = BTreeSet::from(FILES.map(String::from));
    for component in static_pods::ALL {
        let pod = static_pods::read(host, component)?.unwrap_or_default();
        files.extend(FLAGS.iter().filter_map(|flag| pod.flag(flag)).map(String::from));
    }
    let (now, mut findings) = (host.system.now(), Vec::new());
    for path in &files {
        findings.extend(host.read_if_exists(path)?.and_then(|pem| judge(path, &pem, now)));
    }
    let kubeconfigs = KUBECONFIGS.map(|name| format!("/etc/kubernetes/{name}.conf"));
    for path in kubeconfigs.iter().filter(|path| host.exists(path)) {
        let pem = Kubeconfig::read(host, path)?.client_certificate(host)?;
        findings.extend(pem.and_then(|pem| judge(path, &pem, now)));
    }
    Ok(findings)
}

struct Validity {
    from: Timestamp,
    until: Timestamp,
    is_ca: bool,
}

fn validities(pem: &[u8]) -> Vec<Validity> {
    let read = |block: Pem| {
        let certificate = block.parse_x509().ok()?;
        let validity = certificate.validity();
        Some(Validity {
            from: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
            // "Never" is written as the last second of the year 9999, which is out of range.
            until: Timestamp::from_second(validity.not_after.timestamp()).unwrap_or(Timestamp::MAX),
            is_ca: certificate.is_ca(),
        })
    };
    Pem::iter_from_buffer(pem).map_while(Result::ok).filter_map(read).collect()
}

fn judge(path: &str, pem: &[u8], now: Timestamp) -> Option<Finding> {
    let all = validities(pem);
    let Some(first) = all.first() else {
        let message = format!("{path} holds no certificate that can be read");
        return Some(Finding::new(message, "restore it from a backup").unchecked().transient());
    };
    // While a CA is rotated, its file holds the old one beside the new.
    let counted = if first.is_ca { &all[..] } else { &all[..1] };
    if counted.iter().any(|validity| (validity.from..=validity.until).contains(&now)) {
        return None;
    }
    if now < first.from {
        let message = format!(
            "the certificate in {path} is not valid until {}, and this node's clock says {now:.0}",
            first.from
        );
        return Some(Finding::new(message, "set this node's clock").transient());
    }
    let remedy = match () {
        () if first.is_ca => "rotate this CA; kubeadm does not renew it",
        () if Path::new(path).ends_with("kubelet.conf") => {
            "make a new kubelet.conf with `kubeadm kubeconfig user` on a control plane, and restart the kubelet"
        }
        () => {
            "run `kubeadm certs renew all` on this node, or have your external CA issue it, then restart the static pods"
        }
    };
    Some(Finding::new(format!("the certificate in {path} expired at {}", first.until), remedy))
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, date_time_ymd};

    use super::{super::support::testing::*, *};

    fn certificate(from: i32, until: i32, is_ca: bool) -> String {
        let mut params = CertificateParams::default();
        (params.not_before, params.not_after) =
            (date_time_ymd(from, 1, 1), date_time_ymd(until, 1, 1));
        params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()
    }

    #[test]
    fn a_certificate_must_be_valid_now() {
        let at_2026 =
            |pem: String| judge("/a.crt", pem.as_bytes(), "2026-06-01T00:00Z".parse().unwrap());
        assert_eq!(at_2026(certificate(2026, 2027, false)), None);
        assert!(!only(at_2026(certificate(2025, 2026, false)), "expired at 2026-01-01").transient);
        assert!(only(at_2026(certificate(2027, 2028, false)), "not valid until 2027").transient);
        assert!(only(at_2026(String::new()), "holds no certificate").unchecked);

        let new_ca = certificate(2026, 2036, true);
        assert_eq!(at_2026(certificate(2016, 2026, true) + &new_ca), None);
        only(at_2026(certificate(2016, 2026, false) + &new_ca), "expired");
    }

    #[test]
    fn only_certificates_in_use_count() {
        let machine = Machine::new();
        machine.write("/etc/kubernetes/pki/old.crt", &certificate(2001, 2002, false));
        assert_eq!(of(&machine.host).unwrap(), []);
        machine.write(
            "/etc/kubernetes/manifests/etcd.yaml",
            "spec: {containers: [{command: [etcd, --cert-file=/etc/kubernetes/pki/old.crt]}]}",
        );
        only(of(&machine.host).unwrap(), "old.crt expired");
    }
}

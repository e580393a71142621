//! Whose each certificate is and when it is valid. Nothing else is taken from its file.

use std::path::Path;

use jiff::Timestamp;
use sealift_manifests::Result;
use serde_json::{Value, json};
use x509_parser::{pem::Pem, time::ASN1Time};

use crate::{host::Host, node::kubeconfig::Kubeconfig};

const FOLDERS: [&str; 4] =
    ["/etc/kubernetes", "/etc/kubernetes/pki", "/etc/kubernetes/pki/etcd", "/var/lib/kubelet/pki"];

pub fn dates(host: &Host) -> Result<Value> {
    let mut found = Vec::new();
    for folder in FOLDERS {
        for path in host.list(folder)? {
            let pem = match path.extension().and_then(|extension| extension.to_str()) {
                Some("crt" | "pem") => host.read(&path).map(Some),
                Some("conf") => {
                    Kubeconfig::read(host, &path).and_then(|file| file.client_certificate(host))
                }
                _ => continue,
            };
            found.push(match pem {
                Ok(pem) => describe(&path, &pem.unwrap_or_default()),
                Err(error) => json!({"file": path, "error": error.message}),
            });
        }
    }
    Ok(found.into())
}

fn describe(path: &Path, pem: &[u8]) -> Value {
    let time = |time: ASN1Time| Timestamp::from_second(time.timestamp()).ok();
    let first = Pem::iter_from_buffer(pem).map_while(Result::ok).find_map(|block| {
        let certificate = block.parse_x509().ok()?;
        Some(json!({
            "file": path,
            "subject": certificate.subject().to_string(),
            "issuer": certificate.issuer().to_string(),
            "notBefore": time(certificate.validity().not_before),
            "notAfter": time(certificate.validity().not_after),
        }))
    });
    first.unwrap_or_else(|| json!({"file": path, "error": "it holds no certificate"}))
}

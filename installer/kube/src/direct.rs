//! Requests made by this process. Starting kubectl takes thirty times as long as most requests do.
//!
//! It serves what kubeadm writes: a server, its CA, and a client certificate. Every other way to
//! connect is kubectl's, such as a credential plugin, a proxy, or a certificate that rustls rejects.

use std::{io, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sealift_host::{
    Host,
    net::{http_client, pem},
};
use serde_json::Value;
use ureq::http;

use crate::{kubeconfig::Kubeconfig, objects::flag};

pub const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY: u64 = 256 << 20;
/// How often a request is repeated, at the server's wish or because it only reads.
const RETRIES: u32 = 10;
const CUT_OFF: [io::ErrorKind; 2] = [io::ErrorKind::ConnectionReset, io::ErrorKind::UnexpectedEof];

pub struct Direct<'a> {
    host: &'a Host,
    server: String,
    agent: ureq::Agent,
}

impl<'a> Direct<'a> {
    /// From kubectl's flags for a connection. The files are read each time, since they are renewed.
    pub fn of(host: &'a Host, flags: &[String]) -> Option<Self> {
        if !host.system.has_network() || flags.iter().any(|it| it.starts_with("--insecure")) {
            return None;
        }
        let given = |name| std::fs::read(flag(flags, name)?).ok();
        let bytes = given("kubeconfig")?;
        let config = sealift_manifests::text::from_secret_yaml::<Kubeconfig>(&bytes).ok();
        if !config.as_ref().map_or(bytes.is_empty(), Kubeconfig::is_plain) {
            return None;
        }
        let config = config.as_ref();
        let server = flag(flags, "server").or_else(|| config?.server())?.trim_end_matches('/');
        let tls = tls(
            &given("certificate-authority")
                .or_else(|| config?.certificate_authority(host).ok()?)?,
            &given("client-certificate").or_else(|| config?.client_certificate(host).ok()?)?,
            &given("client-key").or_else(|| config?.client_key(host).ok()?)?,
        )?;
        let agent = http_client::agent_within(host, Some(tls.into()), Some(TIMEOUT));
        server.starts_with("https://").then(|| Self { host, server: server.into(), agent })
    }

    /// The reply, or the failure in kubectl's words. `None` if TLS has failed, and so the server has
    /// done nothing.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Option<Result<String, String>> {
        let (host, server) = (self.host, &self.server);
        let mut retries = 0..RETRIES;
        loop {
            host.system.note(&format!("{method} {server}{path}"));
            return Some(
                match self.send_once(method, path, body) {
                    Ok(reply) if reply.status().is_success() => Ok(reply.into_body()),
                    Ok(reply)
                        if reply.headers().contains_key("retry-after")
                            && retries.next().is_some() =>
                    {
                        host.system.sleep(Duration::from_secs(1));
                        continue;
                    }
                    Ok(reply) => Err(complaint(reply.status().as_u16(), reply.body())),
                    // A load balancer accepts a connection before it finds that its server has gone.
                    Err(ureq::Error::Io(cause))
                        if method == "GET"
                            && CUT_OFF.contains(&cause.kind())
                            && retries.next().is_some() =>
                    {
                        host.system.sleep(Duration::from_millis(300));
                        continue;
                    }
                    Err(ureq::Error::Tls(_)) => return None,
                    Err(ureq::Error::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                        return None;
                    }
                    Err(ureq::Error::Io(cause))
                        if cause.kind() == io::ErrorKind::ConnectionRefused =>
                    {
                        Err(format!("The connection to the server {server} was refused"))
                    }
                    Err(cause) => Err(format!("Unable to connect to the server {server}: {cause}")),
                }
                .inspect_err(|complaint| host.system.note(complaint)),
            );
        }
    }

    fn send_once(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Result<http::Response<String>, ureq::Error> {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let request =
            (http::Request::builder().method(method).uri(format!("{}{path}", self.server)))
                .header("accept", "application/json, */*");
        let reply = match body {
            Some(body) => {
                let request = request.header("content-type", format!("application/{kind}"));
                self.agent.run(request.body(body.to_string())?)
            }
            None => self.agent.run(request.body(())?),
        };
        let (head, mut body) = reply?.into_parts();
        let text = body.with_config().limit(MAX_REPLY).lossy_utf8(true).read_to_string()?;
        Ok(http::Response::from_parts(head, text))
    }
}

/// It trusts `authorities` alone.
fn tls(authorities: &[u8], certificate: &[u8], key: &[u8]) -> Option<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities).flatten());
    let chain = CertificateDer::pem_slice_iter(certificate).flatten().collect();
    let builder = ClientConfig::builder_with_provider(pem::provider());
    (builder.with_safe_default_protocol_versions().ok()?.with_root_certificates(Arc::new(roots)))
        .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key).ok()?)
        .ok()
}

/// The body is a `Status`, unless it is from etcd, a health endpoint or a load balancer.
fn complaint(code: u16, body: &str) -> String {
    let status: Value = serde_json::from_str(body).unwrap_or_default();
    // A health endpoint also lists the dozens of checks that have passed.
    let failures = Vec::from_iter(body.lines().filter(|line| !line.starts_with("[+]"))).join(" ");
    let message = status["message"].as_str().unwrap_or(&failures);
    let reason = status["reason"].as_str().filter(|_| status["kind"] == "Status").or(match code {
        400 => Some("BadRequest"),
        403 => Some("Forbidden"),
        404 => Some("NotFound"),
        _ => None,
    });
    match (code, reason) {
        (401, _) => format!("You must be logged in to the server ({message})"),
        (_, Some(reason)) => format!("Error from server ({reason}): {message}"),
        (_, None) => format!("Error from server: {message}"),
    }
}

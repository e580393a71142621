//! Which servers' certificates are believed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use sealift_manifests::{Error, Result};
use x509_parser::time::ASN1Time;

use crate::{host::Host, net::pem};

/// Each has a folder for a registry, whose `*.crt` files are its authorities.
const FOLDERS: [&str; 3] =
    ["/etc/containerd/certs.d", "/etc/containers/certs.d", "/etc/docker/certs.d"];

/// Trusts `files`, what the machine's container tools trust for `registry`, and the system's CAs.
pub fn config(host: &Host, registry: &str, files: &[PathBuf]) -> Result<Arc<ClientConfig>> {
    let mut trusted = rustls_native_certs::load_native_certs().certs;
    for file in files {
        trusted.extend(pem::certificates(file)?);
    }
    let found = FOLDERS.iter().flat_map(|folder| host.list(Path::new(folder).join(registry)));
    let found = found.flatten().filter(|path| path.extension().is_some_and(|it| it == "crt"));
    trusted.extend(found.flat_map(|path| pem::certificates(&host.path(path))).flatten());

    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let provider = pem::provider();
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
    let chains = chains.map_err(|_| {
        Error::usage("this machine has no CA certificates")
            .hint("give the registry's with --ca-file")
    })?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring has both versions of TLS");
    let verifier = Arc::new(Verifier { chains, trusted });
    Ok(Arc::new(
        builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth(),
    ))
}

/// Also accepts a server whose own certificate is a trusted one, as container tools do.
/// `openssl req -x509` marks it as a CA, which rustls would not let a server be.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusted.iter().any(|trusted| trusted[..] == own[..]) {
            return self.chains.verify_server_cert(own, intermediates, name, ocsp, now);
        }
        rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        let (_, parsed) =
            x509_parser::parse_x509_certificate(own).map_err(|_| CertificateError::BadEncoding)?;
        match ASN1Time::from_timestamp(now.as_secs() as i64) {
            Ok(now) if parsed.validity().is_valid_at(now) => Ok(ServerCertVerified::assertion()),
            Ok(now) if now < parsed.validity().not_before => Err(CertificateError::NotValidYet)?,
            _ => Err(CertificateError::Expired)?,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

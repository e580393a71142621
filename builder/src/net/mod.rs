//! The network: timeouts, trusted CAs and retries, the same for every kind of source.
//!
//! Callers are plain threads. The asynchronous clients stay behind this module.

mod access;
mod body;
mod credentials;
mod failure;
mod http;
mod registry;
mod retry;

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sealift_manifests::{Error, Result};
use tokio::runtime::Runtime;

pub use self::access::Access;
pub use self::body::Body;
pub use self::failure::{Again, Attempt, Failure};
pub use self::registry::{DOCUMENT_TYPES, MAX_DOCUMENT, Page, Registry};
use crate::progress::Progress;

const USER_AGENT: &str = concat!("sealift/", env!("CARGO_PKG_VERSION"));

/// How to reach the sources. Proxies come from the environment.
#[derive(Clone, Debug)]
pub struct Settings {
    /// PEM files of CAs to trust beside the system's.
    pub ca_files: Vec<PathBuf>,
    /// How long a connection may take to open, and how long it may stay silent.
    pub timeout: Duration,
    /// The wait before the first retry; it doubles with each further one.
    pub backoff: Duration,
}

/// The way out to the sources.
pub struct Net {
    settings: Settings,
    authorities: Vec<CertificateDer<'static>>,
    runtime: Runtime,
    /// Made at the first request, so a build from a warm cache needs no CA store.
    client: OnceLock<Result<reqwest::Client, String>>,
    logins: credentials::Logins,
    progress: Progress,
}

impl Net {
    /// Reads the CA files. Nothing is contacted yet.
    pub fn new(settings: Settings, progress: Progress) -> Result<Self> {
        // This fails only if a provider is installed already, which serves as well.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut authorities = Vec::new();
        for path in &settings.ca_files {
            let unusable = |cause: &dyn std::fmt::Display| {
                Error::usage(format!("cannot use the CA file {}: {cause}", path.display()))
                    .hint("--ca-file takes a PEM file, with one or more BEGIN CERTIFICATE blocks")
            };
            let found: Vec<_> = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect)
                .map_err(|error| unusable(&error))?;
            if found.is_empty() {
                return Err(unusable(&"it holds no certificate"));
            }
            authorities.extend(found);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .map_err(|error| Error::failed(format!("cannot start the network threads: {error}")))?;
        Ok(Self {
            settings,
            authorities,
            runtime,
            client: OnceLock::new(),
            logins: Default::default(),
            progress,
        })
    }

    /// Runs other asynchronous work on the same threads, and waits for it.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    fn client(&self) -> Attempt<&reqwest::Client> {
        let client = self.client.get_or_init(|| {
            self.make_client(None).map_err(|error| Failure::transport(error).cause)
        });
        client.as_ref().map_err(|cause| unusable_tls(cause))
    }

    fn make_client(&self, identity: Option<reqwest::Identity>) -> reqwest::Result<reqwest::Client> {
        self.client_builder(identity)?.read_timeout(self.settings.timeout).build()
    }

    fn client_builder(
        &self,
        identity: Option<reqwest::Identity>,
    ) -> reqwest::Result<reqwest::ClientBuilder> {
        let authorities: Vec<_> = self
            .authorities
            .iter()
            .map(|der| reqwest::Certificate::from_der(der))
            .collect::<reqwest::Result<_>>()?;
        Ok((identity
            .into_iter()
            .fold(reqwest::Client::builder(), |client, own| client.identity(own)))
        .user_agent(USER_AGENT)
        .connect_timeout(self.settings.timeout)
        .tls_certs_merge(authorities))
    }
}

fn unusable_tls(cause: &str) -> Failure {
    Failure::new(
        Again::Never,
        format!("TLS cannot be set up: {cause}"),
        "install the system's CA certificates (ca-certificates), or set SSL_CERT_FILE to a PEM file of CAs",
    )
}

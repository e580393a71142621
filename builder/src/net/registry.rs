//! One OCI registry or mirror.
//!
//! oci-client logs in and streams blobs. Manifests are requested with its token but read here,
//! because it would hold an answer of any length in memory.

mod attached;
mod tags;
mod upload;

pub use attached::Page;

use std::collections::{HashMap, HashSet};
use std::future;
use std::sync::{Mutex, OnceLock};

use futures_util::StreamExt;
use oci_client::client::{
    BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol,
};
use oci_client::errors::{DigestError, OciDistributionError, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use reqwest::header::ACCEPT;
use reqwest::{RequestBuilder, Response, StatusCode};
use sealift_manifests::{Digest, sources::SourceUrl};

use super::credentials::Login;
use super::{Again, Attempt, Body, Failure, Net, USER_AGENT, unusable_tls};

/// The media types of an index and of a manifest, OCI's and Docker's.
pub const DOCUMENT_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// What the distribution specification asks registries and clients to accept.
pub const MAX_DOCUMENT: u64 = 4 << 20;
/// Some registries hide a private repository behind 403 or 404.
const TURNED_AWAY: &[u16] = &[401, 403, 404];

/// A registry. It is first asked anonymously, so a public image needs no credential helper.
pub struct Registry<'a> {
    net: &'a Net,
    url: SourceUrl,
    client: OnceLock<Result<Client, String>>,
    /// What a login asks leave for.
    operation: RegistryOperation,
    /// By repository.
    grants: Mutex<HashMap<String, Grant>>,
    /// The repositories that have served something.
    entered: Mutex<HashSet<String>>,
}

#[derive(Clone)]
enum Grant {
    Bearer(String),
    Basic(Login),
}

impl<'a> Registry<'a> {
    /// The registry at `url`, whose path, if any, is put in front of every repository.
    pub fn new(net: &'a Net, url: SourceUrl) -> Self {
        Self {
            net,
            url,
            client: OnceLock::new(),
            operation: RegistryOperation::Pull,
            grants: Mutex::default(),
            entered: Mutex::default(),
        }
    }

    /// Makes its logins ask for the right to push as well.
    pub fn for_writing(self) -> Self {
        Self { operation: RegistryOperation::Push, ..self }
    }

    /// Where it is.
    pub fn url(&self) -> &SourceUrl {
        &self.url
    }

    /// Opens a manifest or index by tag or digest. The digest is the one that the registry claims for it.
    pub fn manifest(&self, repository: &str, name: &str) -> Attempt<(Body, Option<Digest>)> {
        let response = self.open(repository, &format!("manifests/{name}"), TURNED_AWAY)?;
        let claimed = response
            .headers()
            .get("docker-content-digest")
            .and_then(|value| value.to_str().ok()?.parse().ok());
        Ok((self.net.body(response, 0), claimed))
    }

    fn open(&self, repository: &str, path: &str, turned_away: &[u16]) -> Attempt<Response> {
        let place = self.place(repository);
        self.authorized(&place, turned_away, |grant| {
            let request = self.net.client()?.get(self.address(&place, path));
            self.net.send(with_grant(request.header(ACCEPT, DOCUMENT_TYPES.join(", ")), grant))
        })
    }

    fn address(&self, place: &Reference, path: &str) -> String {
        let (scheme, host) = (self.url.scheme(), place.resolve_registry());
        format!("{scheme}://{host}/v2/{}/{path}", place.repository())
    }

    /// Opens a blob at `offset`. It is asked for by digest alone, so a layer's `urls` are never followed.
    pub fn blob(&self, repository: &str, digest: Digest, offset: u64) -> Attempt<Body> {
        let (client, place, digest) = (self.client()?, self.place(repository), digest.to_string());
        let response = self.authorized(&place, TURNED_AWAY, |_| {
            let pull = async {
                match offset {
                    0 => client
                        .pull_blob_stream(&place, digest.as_str())
                        .await
                        .map(BlobResponse::Full),
                    _ => {
                        client.pull_blob_stream_partial(&place, digest.as_str(), offset, None).await
                    }
                }
            };
            self.net.block_on(pull).map_err(explain)
        })?;
        let (offset, sized) = match response {
            BlobResponse::Full(sized) => (0, sized),
            BlobResponse::Partial(sized) => (offset, sized),
        };
        // The caller checks the digest of whole and resumed blobs alike, so oci-client's verdict is dropped.
        let stream = sized.stream.take_while(|item| {
            let cause = item.as_ref().err().and_then(|error| error.get_ref());
            future::ready(!cause.is_some_and(|cause| cause.is::<DigestError>()))
        });
        Ok(Body {
            offset,
            total: sized.content_length.map(|rest| offset.saturating_add(rest)),
            stream: stream.boxed(),
            runtime: self.net.runtime.handle().clone(),
        })
    }

    fn place(&self, repository: &str) -> Reference {
        // containerd's hosts.toml spells a mirror's prefix with the API's own /v2 in front.
        let path = format!("{}/{repository}", self.url.path());
        let prefixed = self.url.path() == "/v2" || self.url.path().starts_with("/v2/");
        let repository = &path[if prefixed { "/v2/".len() } else { 1 }..];
        Reference::with_tag(self.url.host().to_owned(), repository.to_owned(), "latest".to_owned())
    }

    /// Makes a request, and if it is turned away, logs in and makes it again. That also renews a token.
    fn authorized<T>(
        &self,
        place: &Reference,
        turned_away: &[u16],
        request: impl Fn(Option<Grant>) -> Attempt<T>,
    ) -> Attempt<T> {
        let grants = || self.grants.lock().expect("no thread panics with the lock");
        let held = grants().get(place.repository()).cloned();
        let turned_away = if held.is_some() { &[401] } else { turned_away };
        let result = match request(held) {
            Err(refusal) if refusal.answered(turned_away) => self.log_in(place).and_then(|grant| {
                let grant = grant.ok_or(refusal)?;
                grants().insert(place.repository().to_owned(), grant.clone());
                request(Some(grant))
            }),
            result => result,
        };
        if result.is_ok() {
            let mut entered = self.entered.lock().expect("no thread panics with the lock");
            entered.insert(place.repository().to_owned());
        }
        result.map_err(|failure| self.advise(failure))
    }

    fn log_in(&self, place: &Reference) -> Attempt<Option<Grant>> {
        let login = self.net.logins.get(&self.url).ok();
        let auth = login.clone().map_or(RegistryAuth::Anonymous, |(user, password)| {
            RegistryAuth::Basic(user, password)
        });
        let token = self
            .net
            .block_on(self.client()?.auth(place, &auth, self.operation))
            .map_err(explain)?;
        Ok(token.map(Grant::Bearer).or(login.map(Grant::Basic)))
    }

    fn advise(&self, mut failure: Failure) -> Failure {
        if failure.answered(&[401, 403]) {
            // oci-client does not tell a busy token service from a wrong password.
            failure.again = Again::Once;
            failure.cause += &match self.net.logins.get(&self.url) {
                Err(reason) => format!(", and there are no credentials: {reason}"),
                Ok(_) => ", and does not accept the credentials for this image".to_owned(),
            };
            failure.hint =
                format!("check the image's name, and run `docker login {}`", self.url.host());
        }
        failure.hint_for(
            &[404],
            "check the image's name and tag, and that a mirror under `sources` has all of it",
        )
    }

    fn client(&self) -> Attempt<&Client> {
        let client = self.client.get_or_init(|| {
            // oci-client panics on a machine with no CA store, whatever CAs it is given.
            reqwest::Client::builder().build().map_err(|error| Failure::transport(error).cause)?;
            let authorities = self.net.authorities.iter();
            Client::try_from(ClientConfig {
                protocol: if self.url.scheme() == "http" {
                    ClientProtocol::Http
                } else {
                    ClientProtocol::Https
                },
                extra_root_certificates: authorities
                    .map(|der| Certificate {
                        encoding: CertificateEncoding::Der,
                        data: der.to_vec(),
                    })
                    .collect(),
                connect_timeout: Some(self.net.settings.timeout),
                read_timeout: Some(self.net.settings.timeout),
                user_agent: USER_AGENT,
                ..ClientConfig::default()
            })
            .map_err(|error| explain(error).cause)
        });
        client.as_ref().map_err(|cause| unusable_tls(cause))
    }
}

fn with_grant(request: RequestBuilder, grant: Option<Grant>) -> RequestBuilder {
    match grant {
        Some(Grant::Bearer(token)) => request.bearer_auth(token),
        Some(Grant::Basic((user, password))) => request.basic_auth(user, Some(password)),
        None => request,
    }
}

/// oci-client's own messages quote URLs and answers, which may hold tokens, so only the status is kept.
fn explain(error: OciDistributionError) -> Failure {
    use {OciDistributionError as Oci, OciErrorCode as Code};
    let status = match error {
        Oci::RequestError(error) => return Failure::transport(error),
        Oci::ServerError { code, .. } => {
            StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY)
        }
        Oci::AuthenticationFailure(answer)
            if answer.to_lowercase().replace(' ', "").contains("toomanyrequests") =>
        {
            StatusCode::TOO_MANY_REQUESTS
        }
        Oci::AuthenticationFailure(_) | Oci::UnauthorizedError { .. } => StatusCode::UNAUTHORIZED,
        Oci::RegistryError { envelope, .. } => {
            match envelope.errors.first().map(|error| &error.code) {
                Some(Code::Toomanyrequests) => StatusCode::TOO_MANY_REQUESTS,
                Some(Code::Denied | Code::Unauthorized) => StatusCode::FORBIDDEN,
                Some(Code::BlobUnknown | Code::NameUnknown | Code::NotFound) => {
                    StatusCode::NOT_FOUND
                }
                // The status is lost here, and may have been 429.
                _ => {
                    return Failure {
                        again: Again::Later(None),
                        ..Failure::status(StatusCode::BAD_REQUEST, None)
                    };
                }
            }
        }
        _ => {
            return Failure::interrupted(
                "the answer does not follow the OCI distribution protocol",
            );
        }
    };
    Failure::status(status, None)
}

//! Users and passwords: from a source's address, or as `docker login` left them.

use std::collections::HashMap;
use std::sync::Mutex;

use docker_credential::{CredentialRetrievalError as Lookup, DockerCredential};
use percent_encoding::percent_decode_str;
use sealift_manifests::sources::SourceUrl;

/// The name under which Docker files its credentials for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The user name under which registries take an identity token as a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// A user and a password.
pub type Login = (String, String);

/// The login that is part of an address.
pub fn in_url(url: &SourceUrl) -> Option<Login> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    url.login().map(|(user, password)| (decode(user), decode(password)))
}

/// What Docker knows, by host. A helper may prompt the user, so it is asked only once.
#[derive(Default)]
pub struct Logins(Mutex<HashMap<String, Result<Login, String>>>);

impl Logins {
    /// The login for a registry. An error says why there is none, and never quotes a helper's output.
    pub fn get(&self, url: &SourceUrl) -> Result<Login, String> {
        if let Some(login) = in_url(url) {
            return Ok(login);
        }
        let mut known = self.0.lock().expect("no thread panics with the lock");
        known.entry(url.host().to_owned()).or_insert_with(|| ask_docker(url.host())).clone()
    }
}

fn ask_docker(host: &str) -> Result<Login, String> {
    let server = if matches!(host, "docker.io" | "index.docker.io" | "registry-1.docker.io") {
        DOCKER_HUB
    } else {
        host
    };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok((user, password)),
        Ok(DockerCredential::IdentityToken(token)) => Ok((TOKEN_USER.into(), token)),
        Err(Lookup::NoCredentialConfigured | Lookup::ConfigNotFound) => {
            Err("Docker's config.json has none for it".into())
        }
        Err(Lookup::ConfigReadError) => {
            Err("Docker's config.json is missing or is not valid".into())
        }
        Err(Lookup::CredentialDecodingError | Lookup::CredentialMismatchError) => {
            Err("its entry in Docker's config.json is not valid".into())
        }
        Err(Lookup::HelperFailure { helper, .. }) => Err(format!("{helper} gave none")),
        Err(Lookup::HelperCommunicationError) => {
            Err("the credential helper in Docker's config.json cannot be run".into())
        }
        Err(Lookup::MalformedHelperResponse) => {
            Err("the credential helper's answer is not valid".into())
        }
    }
}

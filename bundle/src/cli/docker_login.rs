//! Users and passwords, as `docker login` left them.

use docker_credential::{CredentialRetrievalError as Lookup, DockerCredential};

/// The name under which Docker files its credentials for Docker Hub.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The user name under which registries take an identity token as a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// A user and a password.
pub type Login = (String, String);

/// The login for a registry. An error says why there is none, and never quotes a helper's output.
pub fn of(host: &str) -> Result<Login, String> {
    let server = if matches!(host, "docker.io" | "index.docker.io" | "registry-1.docker.io") {
        DOCKER_HUB
    } else {
        host
    };
    match docker_credential::get_credential(server) {
        Ok(credential) => Ok(login(credential)),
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

/// The login that `podman login` or `skopeo login` left.
pub fn of_podman(host: &str) -> Option<Login> {
    docker_credential::get_podman_credential(host).ok().map(login)
}

fn login(credential: DockerCredential) -> Login {
    match credential {
        DockerCredential::UsernamePassword(user, password) => (user, password),
        DockerCredential::IdentityToken(token) => (TOKEN_USER.into(), token),
    }
}

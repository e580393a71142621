//! Users and passwords: from a source's address, or as `docker login` left them.

use std::collections::HashMap;
use std::sync::Mutex;

use percent_encoding::percent_decode_str;
use sealift_bundle::cli::docker_login;
pub use sealift_bundle::cli::docker_login::Login;
use sealift_manifests::sources::SourceUrl;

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
        known.entry(url.host().to_owned()).or_insert_with(|| docker_login::of(url.host())).clone()
    }
}

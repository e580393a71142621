//! Logging in to a registry. Guards against a password that goes to a token service which the
//! registry itself did not name, or which has no TLS.

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;

use super::Registry;
use crate::net::credentials::Login;
use crate::net::http::accept;
use crate::net::{Again, Attempt, Failure};

const MAX_TOKEN_ANSWER: u64 = 1 << 20;

/// What a request shows to be let in.
#[derive(Clone)]
pub enum Grant {
    Bearer(String),
    Basic(Login),
}

impl Registry<'_> {
    /// `None` if the registry has no token service, and there is no password for it either.
    pub(super) fn log_in(&self, repository: &str) -> Attempt<Option<Grant>> {
        let greeting = self.net.answer(self.net.client()?.get(self.root()))?;
        let greeting = accept(greeting, |status| !Failure::is_passing(status))?;
        let login = self.net.logins.get(&self.url).ok();
        let Some((mut realm, service)) = token_service(&greeting) else {
            return Ok(login.map(Grant::Basic));
        };
        // After a redirect, it is another server that has named the token service.
        let login = login.filter(|_| self.is_own(greeting.url()));
        if login.is_some() && self.url.scheme() == "https" && realm.scheme() != "https" {
            return Err(Failure::new(
                Again::Never,
                "its token service is not HTTPS, so no password is sent to it",
                "have the registry's owner correct the registry's own address",
            ));
        }
        let scope = format!("repository:{repository}:{}", self.actions);
        (realm.query_pairs_mut().append_pair("scope", &scope))
            .extend_pairs(service.map(|service| ("service", service)));
        self.token(realm, login).map(|token| Some(Grant::Bearer(token)))
    }

    fn token(&self, url: Url, login: Option<Login>) -> Attempt<String> {
        let request = with_grant(self.net.client()?.get(url), login.map(Grant::Basic));
        let answer = self.net.send(request).map_err(|failure| Failure {
            cause: format!("for a token, {}", failure.cause),
            // Its 403 or 404 must not pass for "the registry has no such thing".
            status: failure.status.map(|status| match Failure::is_passing(status) {
                true => status,
                false => StatusCode::UNAUTHORIZED,
            }),
            ..failure
        })?;
        let answer = self.net.body(answer, 0).read_to_limit(MAX_TOKEN_ANSWER)?;
        let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
        let mut given =
            ["token", "access_token"].into_iter().filter_map(|key| answer[key].as_str());
        let token = given.find(|token| !token.is_empty());
        token
            .map(str::to_owned)
            .ok_or_else(|| Failure::interrupted("its token service gave no token"))
    }
}

pub fn with_grant(request: RequestBuilder, grant: Option<Grant>) -> RequestBuilder {
    match grant {
        Some(Grant::Bearer(token)) => request.bearer_auth(token),
        Some(Grant::Basic((user, password))) => request.basic_auth(user, Some(password)),
        None => request,
    }
}

/// The `realm` and `service` of an answer that asks for a token.
fn token_service(answer: &Response) -> Option<(Url, Option<String>)> {
    let headers = answer.headers().get_all(WWW_AUTHENTICATE).into_iter();
    let challenges = headers.filter_map(|it| http_auth::parse_challenges(it.to_str().ok()?).ok());
    let bearer = challenges.flatten().find(|it| it.scheme.eq_ignore_ascii_case("Bearer"))?;
    let parameter = |name: &str| {
        let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.to_unescaped())
    };
    Some((answer.url().join(&parameter("realm")?).ok()?, parameter("service")))
}

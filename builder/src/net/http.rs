//! Plain files over HTTP.

use std::io;
use std::time::{Duration, SystemTime};

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{HeaderMap, RANGE, RETRY_AFTER};
use reqwest::{RequestBuilder, Response, StatusCode};
use sealift_manifests::sources::SourceUrl;

use super::{Access, Attempt, Body, Failure, Net, credentials};

impl Net {
    /// Opens `url` at `offset`, following redirects. A user and password in it are sent as basic authentication.
    pub fn get(&self, url: &SourceUrl, offset: u64) -> Attempt<Body> {
        self.get_with(url, offset, &Access::default())
    }

    /// Like [`Self::get`], with a password or a certificate from elsewhere.
    pub fn get_with(&self, url: &SourceUrl, offset: u64, access: &Access) -> Attempt<Body> {
        let client = access.client.as_ref().map_or_else(|| self.client(), Ok)?;
        let mut request = client.get(url.to_string());
        if let Some((user, password)) = access.password.clone().or_else(|| credentials::in_url(url))
        {
            request = request.basic_auth(user, Some(password));
        }
        if offset > 0 {
            request = request.header(RANGE, format!("bytes={offset}-"));
        }
        Ok(self.body(self.send(request)?, offset))
    }

    pub(super) fn send(&self, request: RequestBuilder) -> Attempt<Response> {
        accept(self.answer(request)?, |status| {
            [StatusCode::OK, StatusCode::PARTIAL_CONTENT].contains(&status)
        })
    }

    pub(super) fn answer(&self, request: RequestBuilder) -> Attempt<Response> {
        // `send` starts its timers at once, so it must be called inside the runtime.
        self.runtime.block_on(async { request.send().await }).map_err(Failure::transport)
    }

    pub(super) fn body(&self, response: Response, asked: u64) -> Body {
        let offset = if response.status() == StatusCode::PARTIAL_CONTENT { asked } else { 0 };
        Body {
            offset,
            total: response.content_length().map(|rest| offset.saturating_add(rest)),
            stream: response.bytes_stream().map_err(io::Error::other).boxed(),
            runtime: self.runtime.handle().clone(),
        }
    }
}

pub(super) fn accept(response: Response, is_good: fn(StatusCode) -> bool) -> Attempt<Response> {
    match response.status() {
        status if is_good(status) => Ok(response),
        status => Err(Failure::status(status, retry_after(response.headers()))),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

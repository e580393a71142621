//! The registry that the user names. Guards against sending a login or a blob anywhere else.

use std::fmt;

use sealift_manifests::{Error, ImageRef, Result, redact};
use ureq::http::Uri;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// With its port, if it has one.
    pub host: String,
    /// Empty, or with a slash at its end.
    pub prefix: String,
    pub is_plain: bool,
}

impl Target {
    /// `[SCHEME://]HOST[:PORT][/PREFIX]`. `http://` asks for plain HTTP, as `plain` does.
    pub fn parse(text: &str, plain: bool) -> Result<Self> {
        if text.contains('@') {
            // It is not quoted, since it may hold a password.
            return Err(Error::usage("the registry's address has an @ in it").hint(
                "give HOST[:PORT][/PREFIX], and log in with --username and --password-stdin",
            ));
        }
        let bad = || {
            Error::usage(format!("{:?} is not a registry's address", redact::message(text)))
                .hint("give HOST[:PORT][/PREFIX], with the prefix in lower case and no tag")
        };
        let (is_plain, rest) = match text.trim().split_once("://") {
            None => (plain, text.trim()),
            Some(("http", rest)) => (true, rest),
            Some(("https", _)) if plain => {
                return Err(bad().hint("leave out https:// or --plain-http"));
            }
            Some(("https", rest)) => (false, rest),
            Some(_) => return Err(bad()),
        };
        let rest = rest.trim_end_matches('/');
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = if path.is_empty() { String::new() } else { format!("{path}/") };
        let target = Self { host: host.into(), prefix, is_plain };
        let uri = target.url("/").parse::<Uri>().map_err(|_| bad())?;
        let written = uri.host().map(|name| match uri.port_u16() {
            Some(port) => format!("{name}:{port}"),
            None => name.into(),
        });
        let is_valid = format!("a.example/{}b", target.prefix).parse::<ImageRef>().is_ok();
        (written.as_deref() == Some(host) && is_valid).then_some(target).ok_or_else(bad)
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.is_plain { "http" } else { "https" }, self.host)
    }

    /// The path and query of an upload's `Location`. A registry behind a proxy often misstates its
    /// scheme and port, so the user's are kept.
    pub fn path_of(&self, location: &str) -> Result<String> {
        let own: Uri = self.url("/").parse().expect("it was parsed before");
        let uri = location.parse::<Uri>().ok().filter(|uri| uri.path().starts_with('/'));
        let uri = uri.ok_or_else(|| Error::failed("it gave no address to upload to"))?;
        match uri.host().filter(|it| !own.host().is_some_and(|own| own.eq_ignore_ascii_case(it))) {
            Some(other) => Err(Error::failed(format!("it wants uploads sent to {other}")).hint(
                format!("name {other} as the registry, or correct the registry's own address"),
            )),
            None => Ok(uri.path_and_query().map(ToString::to_string).unwrap_or_default()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}/{}", self.host, self.prefix).trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_alike_however_it_is_typed() {
        for text in ["r.example:5000/a/b", "https://r.example:5000/a/b/", " r.example:5000/a/b\r"] {
            let target = Target::parse(text, false).unwrap();
            assert_eq!(target.url("/v2/"), "https://r.example:5000/v2/");
            assert_eq!(target.prefix, "a/b/");
        }
        assert_eq!(Target::parse("http://[::1]:80", false).unwrap().url("/"), "http://[::1]:80/");
        for bad in ["", "r.example/A", "r.example/a:1", "r:port", "r/../a", "ftp://r", "r?x", "r#"]
        {
            assert!(Target::parse(bad, false).is_err(), "{bad}");
        }
        assert!(!format!("{:?}", Target::parse("me:secret@r", false)).contains("secret"));
    }

    #[test]
    fn an_upload_goes_only_to_the_registry_that_was_named() {
        let target = Target::parse("r.example", false).unwrap();
        for location in ["/v2/a?b=c", "http://R.example:5000/v2/a?b=c"] {
            assert_eq!(target.path_of(location).unwrap(), "/v2/a?b=c");
        }
        for location in ["https://other.example/v2/a", "https://r.example@other.example/", ""] {
            assert!(target.path_of(location).is_err(), "{location}");
        }
    }
}

//! `sources` in the spec: where artifacts are fetched from. They keep their upstream names.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{Error, ImageRef, Result, text};

const UPSTREAM_BINARIES: &str = "https://dl.k8s.io/release";
const UPSTREAM_HELM: &str = "https://get.helm.sh";

/// Stand-ins for upstream's servers.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sources {
    /// A folder laid out like `https://dl.k8s.io/release`.
    binaries: Option<SourceUrl>,
    /// A folder laid out like `https://get.helm.sh`.
    helm: Option<SourceUrl>,
    /// The address of a mirror, by the host of its registry.
    mirrors: Option<BTreeMap<RegistryName, SourceUrl>>,
}

impl Sources {
    /// The folder that holds `stable-1.N.txt` and a folder for each release.
    pub fn binaries(&self) -> SourceUrl {
        self.binaries.clone().unwrap_or_else(|| UPSTREAM_BINARIES.parse().expect("it is a URL"))
    }

    /// The folder that holds Helm's release archives.
    pub fn helm(&self) -> SourceUrl {
        self.helm.clone().unwrap_or_else(|| UPSTREAM_HELM.parse().expect("it is a URL"))
    }

    /// The mirror of an image's registry, or else that registry itself.
    pub fn registry(&self, image: &ImageRef) -> SourceUrl {
        let mirror = self.mirrors.iter().flatten().find(|(name, _)| name.0 == image.registry());
        mirror.map(|(_, url)| url.clone()).unwrap_or_else(|| SourceUrl {
            secure: true,
            userinfo: None,
            host: image.registry().to_owned(),
            path: String::new(),
        })
    }
}

/// A registry as image references spell it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct RegistryName(String);

impl FromStr for RegistryName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match format!("{text}/a/b").parse::<ImageRef>() {
            Ok(image) if image.repository() == "a/b" => Ok(Self(image.registry().to_owned())),
            _ => Err(Error::usage(format!(
                "{text:?} is not a registry's host, like registry.k8s.io"
            ))),
        }
    }
}

schema_as_text!(RegistryName);

impl<'de> Deserialize<'de> for RegistryName {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        text::deserialize(from)
    }
}

/// `[http[s]://][user:password@]host[/path]`. It displays without the user and password, and
/// cannot be serialized, so that they reach no log, lock or bundle.
#[derive(Clone, PartialEq, Eq)]
pub struct SourceUrl {
    secure: bool,
    userinfo: Option<String>,
    host: String,
    path: String,
}

impl SourceUrl {
    /// `https` or `http`.
    pub fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    /// The host, with its port if it has one.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Empty, or with a slash in front and none at the end.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The user and the password, still percent-encoded.
    pub fn login(&self) -> Option<(&str, &str)> {
        self.userinfo.as_deref().map(|info| info.split_once(':').unwrap_or((info, "")))
    }

    /// The address of a file under this one.
    pub fn join(&self, relative: &str) -> Self {
        Self { path: format!("{}/{relative}", self.path), ..self.clone() }
    }

    /// This address with more text at its end. After a bare host, that begins a path.
    pub fn followed_by(&self, suffix: &str) -> Self {
        let path = format!("{}{suffix}", self.path);
        let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
        Self { path: format!("{slash}{path}"), ..self.clone() }
    }

    /// This address with a placeholder in its path filled in.
    pub(crate) fn with(&self, placeholder: &str, value: &str) -> Self {
        Self { path: self.path.replace(placeholder, value), ..self.clone() }
    }
}

impl FromStr for SourceUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |cause: &str| {
            Err(Error::usage(format!("expected an address like https://host/path, but {cause}")))
        };
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", text));
        let secure = scheme.eq_ignore_ascii_case("https");
        if !secure && !scheme.eq_ignore_ascii_case("http") {
            return bad("its scheme is neither http nor https");
        }
        // The last @ of all, so that a slash in a password cannot make the rest of it a path.
        let (userinfo, rest) = match rest.rsplit_once('@') {
            Some((userinfo, _)) if userinfo.contains('/') => {
                return bad(
                    "a / comes before an @: write / in a password as %2F, and @ in a path as %40",
                );
            }
            Some((userinfo, rest)) => (Some(userinfo.to_owned()), rest),
            None => (None, rest),
        };
        if rest.contains(|c: char| c.is_whitespace() || "?#\\".contains(c)) {
            return bad("it has a space, a query or a fragment");
        }
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (name, port) =
            host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, "0"));
        let in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let in_address = |c: char| c.is_ascii_hexdigit() || "[.:]".contains(c);
        let good = if name.starts_with('[') {
            name.chars().all(in_address)
        } else {
            name.chars().all(in_name)
        };
        if name.is_empty() || !good || port.parse::<u16>().is_err() {
            return bad("its host or port is not valid");
        }
        Ok(Self {
            secure,
            userinfo,
            host: host.to_owned(),
            path: path.trim_end_matches('/').to_owned(),
        })
    }
}

schema_as_text!(SourceUrl);

impl<'de> Deserialize<'de> for SourceUrl {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        text::deserialize(from)
    }
}

impl fmt::Display for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme(), self.host, self.path)
    }
}

impl fmt::Debug for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

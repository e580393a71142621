//! Whether a registry answers where this node's runtime would look for it.
//!
//! The only addresses asked are the registry that a pod names and the runtime's mirrors for it. Each
//! gets one `GET /v2/`, with no real credentials, through kubectl, which can resolve names.

use std::{collections::BTreeMap, path::Path, time::Duration};

use sealift_manifests::{Error, Result, Version, text};
use serde::Deserialize;

use crate::{
    host::{Finished, Host},
    kube::Kubectl,
    node::{containerd::Settings, crio::mirrors, runtime::Runtime},
};

/// containerd 2 reads it unless told otherwise.
const DEFAULT_HOSTS_PATH: &str = "/etc/containerd/certs.d";

#[derive(Default, Deserialize)]
#[serde(default)]
struct HostsFile {
    server: Option<String>,
    override_path: bool,
    host: BTreeMap<String, Mirror>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    capabilities: Option<Vec<String>>,
    override_path: bool,
}

/// The root of a registry's API.
#[derive(Debug, PartialEq, Eq)]
pub struct Endpoint {
    origin: String,
    path: String,
}

impl Endpoint {
    fn new(address: &str, is_whole: bool) -> Self {
        let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
        let rest = rest.trim_end_matches('/');
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        // A password would reach the log of commands.
        let host = host.rsplit('@').next().unwrap_or(host);
        // A whole path names a project below the root, which alone answers a bare request.
        let root = if is_whole { path.split("/v2").next() } else { path.strip_suffix("/v2") };
        Self { origin: format!("{scheme}://{host}"), path: format!("{}/v2/", root.unwrap_or(path)) }
    }

    pub fn answers(&self, host: &Host, kubectl: &Kubectl) -> Result<bool> {
        // Nothing is sent or trusted, so the certificate does not matter. Without a token, kubectl prompts.
        let flags = ["--insecure-skip-tls-verify", "--token=none", "--request-timeout=3s"];
        let flags =
            flags.map(String::from).into_iter().chain([format!("--server={}", self.origin)]);
        let command = kubectl.connected_by(flags).command().args(["get", "--raw", &self.path]);
        Ok(is_answer(&host.system.run(&command.timeout(Duration::from_secs(20)), None)?))
    }
}

/// A registry answers 200, or 401 to ask for a login. A proxy that blocks it says something else.
fn is_answer(finished: &Finished) -> bool {
    finished.succeeded() || finished.stderr.contains("You must be logged in")
}

/// Where the runtime would pull an image of `registry` from, mirrors first.
pub fn endpoints(host: &Host, runtime: &Runtime, registry: &str) -> Result<Vec<Endpoint>> {
    match runtime {
        Runtime::Containerd(it) => of_containerd(host, &it.settings, it.version, registry),
        Runtime::Crio(_) => Ok(mirrors::origins(host, registry)?
            .iter()
            .map(|it| Endpoint::new(it, false))
            .collect()),
    }
}

fn of_containerd(
    host: &Host,
    settings: &Settings,
    containerd: Version,
    registry: &str,
) -> Result<Vec<Endpoint>> {
    let default = (containerd.major >= 2).then_some(DEFAULT_HOSTS_PATH);
    let folders = settings.hosts_path.as_deref().or(default);
    let with_port = registry.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    let names: Vec<&str> = with_port.as_deref().into_iter().chain([registry, "_default"]).collect();
    let found = (folders.iter().flat_map(|folders| folders.split(':')))
        .flat_map(|folder| {
            names.iter().map(move |name| Path::new(folder).join(name).join("hosts.toml"))
        })
        .find(|path| host.exists(path));
    let file: HostsFile = match found {
        // The parser's own message would quote the line, which may hold a password.
        Some(path) => toml::from_str(&text::decode(&host.read(&path)?)?)
            .map_err(|_| Error::failed(format!("{} is not a valid hosts.toml", path.display())))?,
        None => HostsFile::default(),
    };

    let pulls = |mirror: &Mirror| {
        mirror.capabilities.as_ref().is_none_or(|all| all.iter().any(|one| one == "pull"))
    };
    let mirrors = file.host.iter().filter(|(_, mirror)| pulls(mirror));
    let mut endpoints: Vec<_> =
        mirrors.map(|(address, mirror)| Endpoint::new(address, mirror.override_path)).collect();
    let older = settings.mirrors.get(registry).or(settings.mirrors.get("*"));
    endpoints.extend(older.into_iter().flatten().map(|address| Endpoint::new(address, true)));

    let own = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    endpoints.push(Endpoint::new(file.server.as_deref().unwrap_or(own), file.override_path));
    if matches!(registry.split(':').next(), Some("localhost" | "127.0.0.1")) {
        endpoints.push(Endpoint::new(&format!("http://{registry}"), false));
    }
    Ok(endpoints)
}

#[cfg(test)]
mod tests {
    use super::{super::testing::Machine, *};

    #[test]
    fn mirrors_come_first_and_a_server_replaces_the_registry() {
        let machine = Machine::new();
        machine.write(
            "/c/a.example_5000_/hosts.toml",
            "server = 'http://b.example'\n[host.'https://m.example/v2/a']\noverride_path = true\n\
             [host.'push.example']\ncapabilities = ['push']",
        );
        let settings = Settings {
            hosts_path: Some("/none:/c".into()),
            mirrors: [("c.example".into(), vec!["http://me:pw@old.example".into()])].into(),
            ..Settings::default()
        };
        let urls = |registry| -> Vec<String> {
            let all =
                of_containerd(&machine.host, &settings, Version::new(1, 7, 0), registry).unwrap();
            all.into_iter().map(|endpoint| endpoint.origin + &endpoint.path).collect()
        };
        assert_eq!(urls("a.example:5000"), ["https://m.example/v2/", "http://b.example/v2/"]);
        assert_eq!(urls("c.example"), ["http://old.example/v2/", "https://c.example/v2/"]);
    }

    #[test]
    fn a_demand_to_log_in_is_an_answer_and_a_proxys_refusal_is_none() {
        let said = |stderr: &str| {
            is_answer(&Finished { code: Some(1), stderr: stderr.into(), ..Finished::default() })
        };
        assert!(said(
            "error: You must be logged in to the server (the server has asked for the client to provide credentials)"
        ));
        assert!(!said("Unable to connect to the server: Forbidden"));
    }
}

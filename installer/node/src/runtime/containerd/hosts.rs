//! Where containerd pulls an image from, by `hosts.toml` and by the mirrors that came before it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice::from_ref;

use sealift_host::Host;
use sealift_manifests::{Error, ImageRef, Result, Version, text};
use sealift_registry::push::lookup::{Endpoint, split_url};
use serde::Deserialize;

use super::Settings;

/// containerd 2 reads it unless told otherwise.
const DEFAULT_HOSTS_PATH: &str = "/etc/containerd/certs.d";

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    server: Option<String>,
    host: BTreeMap<String, Entry>,
    #[serde(flatten)]
    own: Entry,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    capabilities: Option<Vec<String>>,
    override_path: bool,
    skip_verify: bool,
    /// One file, or a list.
    ca: Option<toml::Value>,
}

/// Mirrors come first.
pub fn endpoints(
    host: &Host,
    settings: &Settings,
    containerd: Version,
    image: &ImageRef,
) -> Result<Vec<Endpoint>> {
    let (registry, default) =
        (image.registry(), (containerd.major >= 2).then_some(DEFAULT_HOSTS_PATH));
    let with_port = registry.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    let names = Vec::from_iter(with_port.as_deref().into_iter().chain([registry, "_default"]));
    let path = (settings.hosts_path.as_deref().or(default).iter().flat_map(|it| it.split(':')))
        .flat_map(|top| names.iter().map(move |name| Path::new(top).join(name).join("hosts.toml")))
        .find(|path| host.exists(path));
    let file: File = match &path {
        // The parser's own message would quote the line, which may hold a password.
        Some(path) => toml::from_str(&text::decode(&host.read(path)?)?)
            .map_err(|_| Error::failed(format!("{} is not a valid hosts.toml", path.display())))?,
        None => File::default(),
    };

    let own = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let is_local = registry.starts_with("[::1]")
        || matches!(registry.split(':').next(), Some("localhost" | "127.0.0.1"));
    let endpoint = |address: &str, entry: &Entry| {
        let root = split_url(address).1.trim_end_matches('/');
        let is_whole = entry.override_path && !root.is_empty() || root.ends_with("/v2");
        let root = format!("{root}{}/{}", if is_whole { "" } else { "/v2" }, image.repository());
        let mut endpoint = Endpoint::of(address, &root, image)?;
        if endpoint.target.host != own {
            endpoint.path += &format!("?ns={registry}");
        }
        let older = settings.registries.get(&endpoint.target.host).cloned().unwrap_or_default();
        let files =
            entry.ca.iter().flat_map(|ca| ca.as_array().map_or(from_ref(ca), Vec::as_slice));
        let directory = path.as_ref().map_or(PathBuf::new(), |it| it.with_file_name(""));
        let beside = |file: &str| directory.join(file);
        let files = files.filter_map(toml::Value::as_str).map(beside).chain(older.authority);
        endpoint.authorities = files.map(|file| host.path(file)).collect();
        endpoint.skips_verification = entry.skip_verify || older.skips_verification || is_local;
        Some(endpoint)
    };

    let needed = if image.digest().is_some() { "pull" } else { "resolve" };
    let serves = |entry: &Entry| {
        entry.capabilities.as_ref().is_none_or(|all| all.iter().any(|it| it == needed))
    };
    let (whole, plain) =
        (Entry { override_path: true, ..Entry::default() }, format!("http://{registry}"));
    let older = settings.mirrors.get(registry).or(settings.mirrors.get("*")).into_iter().flatten();
    let places = (file.host.iter().filter(|(_, entry)| serves(entry)))
        .chain(older.map(|address| (address, &whole)))
        .map(|(address, entry)| (address.as_str(), entry))
        .chain([(file.server.as_deref().unwrap_or(own), &file.own)])
        .chain(is_local.then_some((plain.as_str(), &file.own)));
    Ok(places.filter_map(|(address, entry)| endpoint(address, entry)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use sealift_host::testing::Machine;

    #[test]
    fn mirrors_come_first_and_a_server_replaces_the_registry() {
        let machine = Machine::new();
        machine.write(
            "/c/a.example_5000_/hosts.toml",
            "server = 'http://b.example'\nca = 'own.pem'\n\
             [host.'https://m.example/v2/a']\noverride_path = true\nskip_verify = true\n\
             [host.'blobs.example']\ncapabilities = ['pull']",
        );
        let settings = Settings {
            hosts_path: Some("/none:/c".into()),
            mirrors: [("c.example".into(), vec!["http://me:pw@old.example".into()])].into(),
            ..Settings::default()
        };
        let of = |image: &str| {
            endpoints(&machine.host, &settings, Version::new(1, 7, 0), &image.parse().unwrap())
                .unwrap()
        };
        let urls = |image| Vec::from_iter(of(image).iter().map(|it| it.target.url(&it.path)));
        assert_eq!(
            urls("a.example:5000/web:1"),
            [
                "https://m.example/v2/a/web/manifests/1?ns=a.example:5000",
                "http://b.example/v2/web/manifests/1?ns=a.example:5000"
            ]
        );
        assert_eq!(
            urls("c.example/web:1"),
            [
                "http://old.example/v2/web/manifests/1?ns=c.example",
                "https://c.example/v2/web/manifests/1"
            ]
        );
        let [mirror, server] = &of("a.example:5000/web:1")[..] else { panic!() };
        assert!(mirror.skips_verification && !server.skips_verification);
        assert_eq!(server.authorities, [machine.host.path("/c/a.example_5000_/own.pem")]);
    }
}

//! Where CRI-O pulls a registry's images from, by `registries.conf`.

use std::{collections::BTreeMap, path::PathBuf};

use sealift_manifests::{Error, Result, text};
use serde::Deserialize;

use crate::host::Host;

const FILE: &str = "/etc/containers/registries.conf";

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    registry: Vec<Entry>,
}

/// A registry, or one of its mirrors.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    prefix: Option<String>,
    location: Option<String>,
    insecure: bool,
    blocked: bool,
    mirror: Vec<Entry>,
}

/// The origins that may be asked for an image of `registry`, mirrors first.
pub fn origins(host: &Host, registry: &str) -> Result<Vec<String>> {
    let drop_ins = host.list(format!("{FILE}.d"))?.into_iter();
    let drop_ins = drop_ins.filter(|path| path.extension().is_some_and(|it| it == "conf"));
    let mut entries = BTreeMap::new();
    for path in [PathBuf::from(FILE)].into_iter().chain(drop_ins) {
        let content = text::decode(&host.read_if_exists(&path)?.unwrap_or_default())?;
        let file: File = toml::from_str(&content).map_err(|cause| {
            Error::failed(format!("{} is not valid: {}", path.display(), cause.message()))
        })?;
        let prefix = |entry: &Entry| entry.prefix.clone().or(entry.location.clone());
        entries.extend(file.registry.into_iter().filter_map(|it| Some((prefix(&it)?, it))));
    }
    let host_of = |place: &str| place.split('/').next().unwrap_or_default().to_owned();
    let covers = |prefix: &str| match prefix.strip_prefix('*') {
        Some(domain) => registry.ends_with(domain),
        None => prefix == registry,
    };
    entries.retain(|prefix, _| covers(&host_of(prefix)));
    // An entry for some repositories leaves the others to the registry itself.
    if !entries.keys().any(|prefix| covers(prefix)) {
        entries.insert(registry.into(), Entry::default());
    }

    let mirrors = entries.values().flat_map(|entry| &entry.mirror);
    let origins =
        mirrors.chain(entries.values().filter(|entry| !entry.blocked)).flat_map(|entry| {
            let name =
                host_of(entry.location.as_deref().filter(|it| !it.is_empty()).unwrap_or(registry));
            let name = if name == "docker.io" { "registry-1.docker.io".into() } else { name };
            let plain = entry.insecure.then(|| format!("http://{name}"));
            [format!("https://{name}")].into_iter().chain(plain)
        });
    Ok(origins.collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::host::RealSystem;

    #[test]
    fn drop_ins_replace_entries_and_a_blocked_registry_leaves_its_mirrors() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path(), Arc::new(RealSystem::default()));
        let main = "[[registry]]\nlocation = 'a.example'\n[[registry.mirror]]\nlocation = 'old.example'\n\
            [[registry]]\nprefix = '*.b.example'\nlocation = 'site.example/b'";
        let later = "[[registry]]\nlocation = 'a.example'\nblocked = true\n\
            [[registry.mirror]]\nlocation = 'm.example:5000/a'\ninsecure = true";
        host.write(FILE, 0o644, main).unwrap();
        host.write(format!("{FILE}.d/10.conf"), 0o644, later).unwrap();
        let of = |registry| origins(&host, registry).unwrap();
        assert_eq!(of("a.example"), ["https://m.example:5000", "http://m.example:5000"]);
        assert_eq!(of("x.b.example"), ["https://site.example"]);
        assert_eq!(of("c.example"), ["https://c.example"]);
    }
}

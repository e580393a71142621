//! Where CRI-O pulls a registry's images from, by `registries.conf`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sealift_host::Host;
use sealift_manifests::{Error, ImageRef, Result, text};
use sealift_registry::push::lookup::Endpoint;
use serde::Deserialize;

const FILE: &str = "/etc/containers/registries.conf";

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    registry: Vec<Entry>,
}

/// A registry, or one of its mirrors.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Entry {
    prefix: Option<String>,
    location: Option<String>,
    insecure: bool,
    blocked: bool,
    mirror: Vec<Entry>,
    mirror_by_digest_only: bool,
    pull_from_mirror: String,
}

impl Entry {
    fn mirrors_for(&self, image: &ImageRef) -> impl Iterator<Item = &Entry> {
        let has_digest = image.digest().is_some();
        let other_kind = if has_digest { "tag-only" } else { "digest-only" };
        let are_used = has_digest || !self.mirror_by_digest_only;
        self.mirror.iter().filter(move |it| are_used && it.pull_from_mirror != other_kind)
    }
}

/// Mirrors come first.
pub fn endpoints(host: &Host, image: &ImageRef) -> Result<Vec<Endpoint>> {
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
    let (name, registry, direct) = (image.name(), image.registry(), Entry::default());
    // The part of the name that a prefix stands for. The longest prefix wins.
    let covered = |prefix: &str| match prefix.strip_prefix('*') {
        Some(domain) => registry.ends_with(domain).then_some(registry.len()),
        None => format!("{name}/").starts_with(&format!("{prefix}/")).then_some(prefix.len()),
    };
    let matching =
        entries.iter().filter_map(|(prefix, it)| Some((covered(prefix)?, prefix.len(), it)));
    let (length, _, entry) = matching.max_by_key(|it| (it.0, it.1)).unwrap_or((0, 0, &direct));

    let endpoints =
        entry.mirrors_for(image).chain((!entry.blocked).then_some(entry)).flat_map(|place| {
            let location = place.location.as_deref().filter(|it| !it.is_empty());
            let name = format!("{}{}", location.unwrap_or(&name[..length]), &name[length..]);
            let (host, repository) = name.split_once('/').unwrap_or_default();
            let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
            let addresses =
                [Some(host.to_owned()), place.insecure.then(|| format!("http://{host}"))];
            addresses.map(|address| {
                let endpoint = Endpoint::of(&address?, &format!("/v2/{repository}"), image)?;
                Some(Endpoint { skips_verification: place.insecure, ..endpoint })
            })
        });
    Ok(endpoints.flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use sealift_host::testing::Machine;

    #[test]
    fn a_mirror_may_serve_only_tags_or_only_digests() {
        let machine = Machine::new();
        machine.write(
            FILE,
            "[[registry]]\nlocation = 'a.example'\nmirror-by-digest-only = true\n\
             [[registry.mirror]]\nlocation = 'old.example'\n\
             [[registry]]\nlocation = 'b.example'\n\
             [[registry.mirror]]\nlocation = 'tags.example'\npull-from-mirror = 'tag-only'\n\
             [[registry.mirror]]\nlocation = 'digests.example'\npull-from-mirror = 'digest-only'",
        );
        let hosts = |image: String| {
            let all = endpoints(&machine.host, &image.parse().unwrap()).unwrap();
            Vec::from_iter(all.into_iter().map(|it| it.target.host))
        };
        let digest = format!("@sha256:{}", "0".repeat(64));
        assert_eq!(hosts("a.example/web:1".into()), ["a.example"]);
        assert_eq!(hosts(format!("a.example/web{digest}")), ["old.example", "a.example"]);
        assert_eq!(hosts("b.example/web:1".into()), ["tags.example", "b.example"]);
        assert_eq!(hosts(format!("b.example/web{digest}")), ["digests.example", "b.example"]);
    }

    #[test]
    fn drop_ins_replace_entries_and_a_blocked_registry_leaves_its_mirrors() {
        let machine = Machine::new();
        let main = "[[registry]]\nlocation = 'a.example'\n[[registry.mirror]]\nlocation = 'old.example'\n\
            [[registry]]\nprefix = '*.b.example'\nlocation = 'site.example/b'";
        let later = "[[registry]]\nlocation = 'a.example'\nblocked = true\n\
            [[registry.mirror]]\nlocation = 'm.example:5000/a'\ninsecure = true";
        machine.write(FILE, main);
        machine.write(format!("{FILE}.d/10.conf"), later);
        let of = |registry| {
            let image: ImageRef = format!("{registry}/web:1").parse().unwrap();
            let all = endpoints(&machine.host, &image).unwrap();
            Vec::from_iter(all.iter().map(|it| it.target.url(&it.path).replace("/manifests/1", "")))
        };
        assert_eq!(
            of("a.example"),
            ["https://m.example:5000/v2/a/web", "http://m.example:5000/v2/a/web"]
        );
        assert_eq!(of("x.b.example"), ["https://site.example/v2/b/web"]);
        assert_eq!(of("a.example.com"), ["https://a.example.com/v2/web"]);
    }
}

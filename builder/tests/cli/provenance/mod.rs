//! Upstream's signatures, and what a bundle records of each artifact.

mod authority;
pub mod cosign;
mod keyless;
mod lock;
mod records;

use serde_json::{Value, json};

use crate::support::server::Reply;
use crate::support::{Outcome, Site, sha256};

const BINARIES: &str = "/release/v1.34.3/bin/linux/amd64";
const BUSYBOX: &str = "registry.k8s.io/busybox:1";
const KUBELET: &str = "kubelet v1.34.3 for linux/amd64";
const LOCK: &str = "sealift.lock";

/// Asks for 1.34.3 and busybox. `provenance` is in YAML's flow style, without its braces.
fn ask(site: &Site, provenance: &str) {
    site.spec(&format!(
        "kubernetes: {{to: 1.34.3}}\nimages: [{BUSYBOX}]\nprovenance: {{{provenance}}}"
    ));
}

/// A build with no lock before it. One that fails must leave neither a lock nor a bundle.
fn build_anew(site: &Site) -> Outcome {
    let results = [LOCK, "out.tar"].map(|name| site.path(name));
    results.iter().for_each(|path| drop(std::fs::remove_file(path)));
    let outcome = site.run(crate::support::BUILD);
    assert_eq!(results.map(|path| path.exists()), [outcome.code == Some(0); 2], "{outcome:?}");
    outcome
}

/// What `out.tar` says of the artifact `name`.
#[track_caller]
pub fn recorded(site: &Site, name: &str) -> Value {
    let summary = site.inspect();
    let all = summary["artifacts"].as_array().unwrap();
    let artifact = all.iter().find(|artifact| artifact["name"] == name);
    artifact.unwrap_or_else(|| panic!("no {name} in {all:#?}"))["provenance"].clone()
}

pub fn published() -> Value {
    json!({"level": "checksum", "from": "source"})
}

/// The digest that a tag has now.
fn digest_of(site: &Site, repository: &str, tag: &str) -> String {
    sha256(&site.upstream.get(&format!("/v2/{repository}/manifests/{tag}")))
}

/// Where the referrers of an image are listed without the API. With `.sig`, its signatures.
fn tag_path(repository: &str, digest: &str) -> String {
    format!("/v2/{repository}/manifests/{}", digest.replace(':', "-"))
}

fn get_json(site: &Site, path: &str) -> Value {
    serde_json::from_slice(&site.upstream.get(path)).unwrap()
}

fn put(site: &Site, path: &str, content: impl ToString) {
    site.upstream.put(path, Reply::new(200, content.to_string()));
}

/// Changes one character in the middle of a text in base64.
fn altered(text: &str) -> String {
    let at = text.len() / 2;
    format!("{}{}{}", &text[..at], if &text[at..=at] == "A" { "B" } else { "A" }, &text[at + 1..])
}

//! The images that a baked machine will ask for, with no cluster and no runtime there to say.

use std::path::Path;

use sealift_bundle::input::read_small;
use sealift_host::Host;
use sealift_manifests::component::Component;
use sealift_manifests::kubeadm::ClusterConfiguration;
use sealift_manifests::{
    Error, ErrorKind, ImageRef, IoContext, Manifest, Result, Version, text, yaml,
};
use sealift_this_node::images::{self, Needed};
use sealift_this_node::runtime::{containerd, crio};
use serde_json::Value;

use super::Recipe;
use super::root::Root;

pub const CONTAINERD: &str = "/etc/containerd/config.toml";
const CRIO: &str = "/etc/crio/crio.conf";
const MAX_CONFIG_SIZE: u64 = 1 << 20;

/// Also gives the sandbox image. With `brings_runtime`, that is by default the hop's.
pub fn needed(
    root: &Root,
    all: &Manifest,
    version: Version,
    recipe: &Recipe,
    brings_runtime: bool,
) -> Result<(Needed, Option<ImageRef>)> {
    let config = match &recipe.kubeadm_config {
        Some(path) => read_config(path)?,
        None => {
            let repository = recipe.image_repository.as_deref().unwrap_or_default();
            let image_repository = repository.trim_end_matches('/').into();
            ClusterConfiguration { image_repository, ..Default::default() }
        }
    };
    let mut manifest = all.clone();
    manifest.hops.retain(|hop| hop.version == version);
    let (hop, mut needed) =
        (&manifest.hops[0], images::needed(&manifest, &config, !recipe.worker, version)?);
    let (pause, directory) = (config.image(hop, Component::Pause)?, root.directory.display());

    let sandbox = match &recipe.sandbox_image {
        Some(image) => Some(image.clone()),
        None => configured_sandbox(&root.host)?
            .or((brings_runtime && !root.host.exists(CONTAINERD)).then(|| pause.clone())),
    };
    let set_it = format!("set the runtime's sandbox image to {pause}");
    match &sandbox {
        Some(name) => match images::source_for(all, Component::Pause, name) {
            Some(source) => drop(needed.supplied.insert(name.lookup_name(), source.clone())),
            None => drop(needed.unsupplied.insert(name.clone())),
        },
        None if recipe.allow_missing_images => {}
        None => {
            return Err(Error::refused(format!(
                "neither {CONTAINERD} nor {CRIO} in {directory} names a sandbox image, so the runtime would ask for a default of its own, and no pod could start"
            ))
            .hint(format!("{set_it} there; or, if that is done at boot, pass --sandbox-image {pause}")));
        }
    }
    if needed.unsupplied.is_empty() || recipe.allow_missing_images {
        return Ok((needed, sandbox));
    }
    let is_sandbox = sandbox.is_some_and(|name| needed.unsupplied.contains(&name));
    Err(Error::refused(format!(
        "a machine made from {directory} would ask for {}, which the bundle lacks",
        text::list(&needed.unsupplied)
    ))
    .hint(format!(
        "{}add that to `images` in the spec and build again; or, if it comes another way, pass --allow-missing-images",
        if is_sandbox { format!("{set_it}; or ") } else { String::new() }
    )))
}

/// Takes a file for `kubeadm init`, or the ConfigMap as kubectl prints it.
fn read_config(path: &Path) -> Result<ClusterConfiguration> {
    let parse = |document: &Value| match document["data"]["ClusterConfiguration"].as_str() {
        Some(inner) => Some(ClusterConfiguration::parse(inner)),
        None => (document["kind"] == "ClusterConfiguration")
            .then(|| ClusterConfiguration::parse(&document.to_string())),
    };
    let documents = yaml::documents(&read_small(path, MAX_CONFIG_SIZE)?);
    let config = documents.and_then(|documents| {
        let none = || Err(Error::usage("it holds no ClusterConfiguration"));
        documents.iter().find_map(parse).unwrap_or_else(none)
    });
    config.map_err(|error| {
        (error.about(path.display()).with_kind(ErrorKind::Usage))
            .hint("save what `kubectl -n kube-system get configmap kubeadm-config -o yaml` prints")
    })
}

/// The last file that names one wins, in both runtimes.
fn configured_sandbox(host: &Host) -> Result<Option<ImageRef>> {
    let read = |path: &Path| text::decode(&host.read_if_exists(path)?.unwrap_or_default());
    let main = read(CONTAINERD.as_ref())?;
    let mut found = containerd::settings::read(&main).sandbox_image;
    for pattern in containerd::settings::imports(&main) {
        let pattern = Path::new(CONTAINERD).with_file_name("").join(pattern);
        let is_it = wildmatch::WildMatch::new(&pattern.to_string_lossy());
        for path in host.list(pattern.with_file_name(""))? {
            if is_it.matches(&path.to_string_lossy()) {
                found = containerd::settings::read(&read(&path)?).sandbox_image.or(found);
            }
        }
    }
    for path in [CRIO.into()].into_iter().chain(host.list(format!("{CRIO}.d"))?) {
        let config = crio::Config::parse(&read(&path)?).at("read", &path)?;
        found = config.image.pause_image.parse().ok().or(found);
    }
    Ok(found)
}

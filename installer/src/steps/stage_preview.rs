//! What staging would do, for `stage --dry-run`. Nothing changes.

use sealift_manifests::{Result, manifest::Binary};

use super::stage::Staged;
use crate::{
    images,
    job::Job,
    node::runtime::{ImageRecord, Runtime},
    packages::Packaging,
    store,
};

pub fn run(job: &Job) -> Result<Staged> {
    let (node, host, manifest) = (&job.node, &job.node.host, job.bundle.manifest());
    let config = node.kubelet_api().cluster_configuration()?;
    let since = node.installed_kubelet()?.min(config.version()?);
    let mut staged = Staged::default();
    for hop in manifest.hops.iter().filter(|hop| hop.version >= since) {
        let lacks = |binary: &Binary| {
            host.digest(&store::path(hop.version, *binary))
                != Some(hop.binaries[&node.platform][binary])
        };
        staged.binaries += Binary::ALL.into_iter().filter(lacks).count();
        staged.hops.push(hop.version);
    }
    if let Some(packaging) = Packaging::of(job)? {
        let all = packaging.to_stage();
        staged.packages =
            all.filter(|it| host.digest(&packaging.path_of(it)) != Some(it.digest)).count();
    }
    let present = Runtime::find(host)?.images()?;
    for (name, source) in images::needed(manifest, &config, node.is_control_plane, since)?.supplied
    {
        let is_it =
            |it: &ImageRecord| it.pinned && it.digests.contains(&manifest.images[&source].digest);
        staged.images.extend((!present.get(&name).is_some_and(is_it)).then_some(name));
    }
    Ok(staged)
}

//! Restarts this node's etcd member on the bundle's bridge: a late release of the series that it runs.
//!
//! Releases of one series read each other's data, so a member that does not come up simply goes back.

use sealift_manifests::{Error, ImageRef, Result, Version, etcd, manifest::Component};

use crate::{
    config::{apply, container::main_index, dry_run, findings},
    images,
    job::Job,
    node::{etcd::Etcd, runtime::Runtime, static_pods},
    store,
};

pub fn run(job: &Job, hop: Version) -> Result<()> {
    let (node, host, patience) = (&job.node, &job.node.host, job.options.health_timeout);
    let config =
        host.wait_until("the API server", patience, || node.kubelet_api().cluster_configuration())?;
    let next = etcd::version_of(&config.image(store::hop(job.bundle, hop)?, Component::Etcd)?);
    let (source, bridge) = (next.and_then(|next| job.bundle.manifest().etcd_bridge_to(next)))
        .ok_or_else(|| Error::failed(format!("the bundle has no etcd bridge for {hop}")))?;
    let Some(pod) = static_pods::read(host, Component::Etcd)? else { return Ok(()) };
    let url = pod.flag("advertise-client-urls").and_then(|urls| urls.split(',').next());
    let (url, old) = url.zip(pod.image()).ok_or_else(|| {
        let path = static_pods::path(Component::Etcd);
        Error::refused(format!("{} has no image, or no --advertise-client-urls", path.display()))
            .hint("put back what kubeadm wrote there")
    })?;
    // A tag is only a claim, so the member itself is asked.
    let running = || host.wait_until("this node's etcd", patience, || Etcd::of(node)?.probe(url));
    let before = running()?;
    if before >= bridge || before.series() != bridge.series() {
        return Ok(());
    }
    restart(job, &old, &config.etcd_bridge(source)?)?;
    match running()? {
        after if after < bridge => Err(Error::refused(format!("the etcd in {source} says that it is {after}"))
            .hint("name an image of the release that its tag says in `kubernetes.etcdBridges`, and build the bundle again")),
        _ => Ok(()),
    }
}

fn restart(job: &Job, old: &ImageRef, new: &ImageRef) -> Result<()> {
    let (node, host) = (&job.node, &job.node.host);
    let mut manifest = dry_run::read(host, static_pods::path(Component::Etcd))?.unwrap_or_default();
    if let Some(at) = main_index(Component::Etcd, &manifest) {
        manifest["spec"]["containers"][at]["image"] = new.to_string().into();
    }
    if let Some(finding) = findings::of_pod(node, Component::Etcd, &manifest, true)? {
        return Err(Error::refused(finding.message).hint(
            "correct etcd.yaml, or stage the bundle again; then run the same command again",
        ));
    }
    // The way back needs the old image, which the kubelet may collect once it is unused.
    let runtime = Runtime::find(host)?;
    if runtime.images()?.get(old).is_some_and(|record| !record.pinned) {
        runtime.pin(std::slice::from_ref(old), &images::owner(job.bundle.manifest()))?;
    }
    host.say(format!("restarting etcd as {new}"));
    apply::replace_pod(node, Component::Etcd, manifest, job.options.health_timeout).map_err(
        |error| error.hint("remove the cause that etcd names, then run the same command again"),
    )
}

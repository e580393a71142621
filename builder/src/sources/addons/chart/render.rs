//! Asks Helm what a chart will put into the cluster. The result is only looked at: the installer
//! renders the chart anew, so a random password in it changes no bundle.

use std::ffi::OsString;

use sealift_manifests::addon_spec::{AddonSpec, Chart};
use sealift_manifests::{Result, Version};
use serde_json::Value;

use super::super::programs::{Program, Scratch};
use super::super::{objects, placeholders};
use super::Archive;
use crate::jobs;

/// Without a cluster Helm knows groups but no kinds, and a chart that asks for one of these would
/// fall back on an API that is long gone.
const KINDS: &str = "\
admissionregistration.k8s.io/v1/MutatingWebhookConfiguration,\
admissionregistration.k8s.io/v1/ValidatingWebhookConfiguration,\
apiextensions.k8s.io/v1/CustomResourceDefinition,\
apiregistration.k8s.io/v1,apiregistration.k8s.io/v1/APIService,\
apps/v1/DaemonSet,apps/v1/Deployment,apps/v1/StatefulSet,\
autoscaling/v2/HorizontalPodAutoscaler,\
batch/v1/CronJob,batch/v1/Job,\
discovery.k8s.io/v1/EndpointSlice,\
networking.k8s.io/v1/Ingress,networking.k8s.io/v1/IngressClass,networking.k8s.io/v1/NetworkPolicy,\
policy/v1/PodDisruptionBudget,\
rbac.authorization.k8s.io/v1/ClusterRole,rbac.authorization.k8s.io/v1/Role,\
scheduling.k8s.io/v1/PriorityClass,\
storage.k8s.io/v1/CSIDriver,storage.k8s.io/v1/StorageClass";

/// What a chart gives on one version of Kubernetes, hooks included.
#[derive(PartialEq)]
pub struct Rendering {
    pub version: Version,
    pub objects: Vec<Value>,
}

/// Renders for each of `versions`, as a first installation and as an upgrade.
pub fn render(
    helm: &Program,
    addon: &AddonSpec,
    chart: &Chart,
    archive: &Archive,
    values: &Value,
    versions: &[Version],
) -> Result<Vec<Rendering>> {
    let scratch = Scratch::new()?;
    let mut arguments = Vec::from(["template", &addon.name].map(OsString::from));
    arguments.push(scratch.write("chart.tgz", &archive.bytes)?.into());
    arguments.push("--values".into());
    arguments.push(
        scratch.write("values.json", &objects::json(&placeholders::with_samples(values)))?.into(),
    );
    arguments.extend(["--namespace", &addon.namespace, "--include-crds"].map(OsString::from));
    let apis = chart.api_versions.iter().map(String::as_str).chain([KINDS]);
    arguments.extend(apis.map(|api| format!("--api-versions={api}").into()));

    let cases = versions.iter().flat_map(|&version| [(version, false), (version, true)]);
    let mut renderings = jobs::run(&Vec::from_iter(cases), |&(version, is_upgrade)| {
        let own = [format!("--kube-version={version}"), format!("--is-upgrade={is_upgrade}")];
        let output = helm.run(&[&arguments[..], &own.map(OsString::from)].concat());
        let objects = output.and_then(|output| objects::parse(&output)).map_err(|error| {
            let action = if is_upgrade { "an upgrade" } else { "an installation" };
            error.about(format_args!("as {action} on Kubernetes {version}")).hint(
                "correct the chart's `values`, `apiVersions` or `version`, or the addon's `when`",
            )
        })?;
        for object in &objects {
            placeholders::absent(object).map_err(|error| error.about(objects::title(object)))?;
        }
        Ok(Rendering { version, objects })
    })?;
    renderings.dedup();
    Ok(renderings)
}

impl Rendering {
    /// What is left after a post-renderer, which sees hooks only from Helm 4 on.
    pub fn patched(
        &self,
        sees_hooks: bool,
        patch: impl Fn(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Self> {
        let (seen, mut objects): (Vec<_>, Vec<_>) = self
            .objects
            .iter()
            .cloned()
            .partition(|one| sees_hooks || objects::hook(one).is_empty());
        objects.extend(patch(&seen)?);
        Ok(Self { version: self.version, objects })
    }
}

//! One pod of the new CoreDNS, with the new Corefile, before any old pod goes. It gets no queries.

use sealift_host::json;
use sealift_kube::system_addons::{COREDNS, owned_by};
use sealift_manifests::{Error, Result};
use serde_json::{Value, json};

use super::situation::Context;

const NAME: &str = "sealift-coredns-trial";
const POD: &str = "/api/v1/namespaces/kube-system/pods/sealift-coredns-trial";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/sealift-coredns-trial";

/// Also removes what a run that was cut off has left.
pub fn clean_up(context: &Context) -> Result<()> {
    let Context { api, job, .. } = context;
    delete(context)?;
    api.host.wait_until("the end of the trial pod", job.options.health_timeout, || {
        let is_gone = api.get(POD)?.is_null();
        if is_gone { Ok(()) } else { Err(Error::failed(format!("{NAME} is still there"))) }
    })
}

fn delete(context: &Context) -> Result<()> {
    context.api.delete(POD).and_then(|()| context.api.delete(CONFIG_MAP))
}

pub fn run(context: &Context, deployment: &Value, config_map: &Value) -> Result<()> {
    let (api, patience) = (&context.api, context.job.options.health_timeout);
    let template = &deployment["spec"]["template"];
    // On the host's network, its ports would be taken.
    if deployment["spec"]["replicas"] == 0 || template["spec"]["hostNetwork"] == true {
        return Ok(());
    }
    clean_up(context)?;

    // That node has what the pod's volumes need.
    let pods = api.client.system_pods(COREDNS.selector)?;
    let node = pods.iter().find(|pod| pod.is_ready()).map(|pod| pod.spec.node_name.as_str());
    let node = node.unwrap_or(context.job.node.name.as_str());
    let owner = owned_by(&api.get(&COREDNS.workload_path())?);
    let metadata = json!({"name": NAME, "namespace": "kube-system", "ownerReferences": owner});
    let mut config_map = config_map.clone();
    config_map["metadata"] = metadata.clone();
    api.host.say(format!("CoreDNS: trying one new pod on {node}"));
    let outcome = api.write(&config_map).and_then(|_| api.write(&pod(template, metadata, node)));
    let outcome = outcome.and_then(|_| {
        api.host.wait_until("the trial pod", patience, || verdict(&api.get(POD)?))?
    });
    outcome.and(delete(context))
}

fn pod(template: &Value, mut metadata: Value, node: &str) -> Value {
    // Network policies go by the labels. The gate, which nobody opens, keeps it out of the Service.
    for key in ["labels", "annotations"] {
        json::copy(&template["metadata"], &mut metadata, &[key]);
    }
    let mut spec = template["spec"].clone();
    for (key, value) in [
        ("readinessGates", json!([{"conditionType": "sealift.dev/never"}])),
        ("nodeName", json!(node)),
        ("nodeSelector", Value::Null),
        ("affinity", Value::Null),
        ("tolerations", json!([{"operator": "Exists"}])),
        ("restartPolicy", json!("Never")),
        ("terminationGracePeriodSeconds", json!(1)),
    ] {
        json::set(&mut spec, &[key], value);
    }
    for container in items_mut(&mut spec, "containers") {
        // It must fit on a full node without pushing another pod out.
        container["resources"]["requests"] = json!({"cpu": "0", "memory": "0"});
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        items_mut(container, "ports").for_each(|port| json::set(port, &["hostPort"], Value::Null));
        if container["readinessProbe"].is_object() {
            container["readinessProbe"]["periodSeconds"] = 1.into();
        }
    }
    let repoint = |source: &mut Value| {
        if source["configMap"]["name"] == "coredns" {
            source["configMap"]["name"] = NAME.into();
        }
    };
    for volume in items_mut(&mut spec, "volumes") {
        repoint(volume);
        volume
            .get_mut("projected")
            .into_iter()
            .flat_map(|it| items_mut(it, "sources"))
            .for_each(repoint);
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn items_mut<'a>(
    object: &'a mut Value,
    key: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// The outer error means that there is no verdict yet.
fn verdict(pod: &Value) -> Result<Result<()>> {
    let containers = json::items(pod, "/status/containerStatuses");
    let find = |path: &[&str]| containers.iter().find_map(|it| json::get(it, path).as_str());
    if let Some(reason) = find(&["state", "terminated", "reason"]) {
        let said = find(&["state", "terminated", "message"]).unwrap_or(reason);
        let last = said.trim().lines().last().unwrap_or_default();
        return Ok(Err(Error::failed(format!("the new pod does not start: {last}")).hint(
            "correct the Corefile with `kubectl -n kube-system edit configmap coredns`, or the Deployment, then run the same command again",
        )));
    }
    match find(&["state", "waiting", "reason"]) {
        Some(reason) if reason.contains("Image") => {
            let node = pod["spec"]["nodeName"].as_str().unwrap_or_default();
            let image = find(&["image"]).unwrap_or_default();
            Ok(Err(Error::failed(format!("the new pod cannot get {image} on {node}: {reason}")).hint(
                "run `sealift-node stage` with this bundle on every node; an image that the bundle lacks belongs in the spec's `images`",
            )))
        }
        _ if !containers.is_empty() && containers.iter().all(|it| it["ready"] == true) => {
            Ok(Ok(()))
        }
        reason => Err(Error::failed(format!("{NAME}: {}", reason.unwrap_or("not ready")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_pod_reads_the_trial_corefile_and_fits_anywhere() {
        let own = json!({"configMap": {"name": "zones"}});
        let template = json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}, "spec": {
            "affinity": {"podAntiAffinity": {}},
            "containers": [{"ports": [{"containerPort": 53, "hostPort": 53}]}],
            "volumes": [{"configMap": {"name": "coredns"}}, own],
        }});
        let pod = pod(&template, json!({}), "w1");
        assert_eq!(pod["spec"]["volumes"], json!([{"configMap": {"name": NAME}}, own]));
        assert_eq!(pod["spec"]["containers"][0]["ports"], json!([{"containerPort": 53}]));
        assert_eq!(
            (&pod["spec"]["affinity"], &pod["metadata"]),
            (&Value::Null, &template["metadata"])
        );
    }

    #[test]
    fn the_verdict_quotes_what_coredns_said() {
        let of = |status| verdict(&json!({"status": {"containerStatuses": [status]}}));
        let ended =
            json!({"reason": "Error", "message": "starting\nplugin/forward: no such host\n"});
        let error = of(json!({"state": {"terminated": ended}})).unwrap().unwrap_err();
        assert!(error.message.ends_with("start: plugin/forward: no such host"), "{error}");
        assert!(of(json!({"state": {"waiting": {"reason": "ErrImagePull"}}})).unwrap().is_err());
        assert!(of(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})).is_err());
        assert!(of(json!({"ready": true})).unwrap().is_ok());
    }
}

//! What the agent puts into the cluster. Its account can read the resources, and nothing else.

use sealift_manifests::resource::{GROUP, Kind, crd};
use serde_json::{Value, json};

use super::{courier, image, inbox};

const NAME: &str = "sealift-agent";
const NAMESPACE: &str = "kube-system";
const RBAC: &str = "rbac.authorization.k8s.io";

pub fn all() -> Vec<Value> {
    let mut objects = Vec::from(Kind::ALL.map(crd::definition));
    objects.extend([
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": NAME, "namespace": NAMESPACE},
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRole",
            "metadata": {"name": NAME},
            "rules": [{
                "apiGroups": [GROUP],
                "resources": Kind::ALL.map(Kind::plural),
                "verbs": ["list", "watch"],
            }],
        }),
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": {"name": NAME},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}],
        }),
        daemon_set(),
    ]);
    objects
}

fn daemon_set() -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    let container = json!({
        "name": "courier",
        "image": image::NAME,
        "imagePullPolicy": "Never",
        "command": [image::PROGRAM, "agent", "courier"],
        "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "inbox", "mountPath": courier::MOUNT}],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {
                    "labels": labels,
                    // The image keeps its name, so this is what replaces the pods of an older agent.
                    "annotations": {"sealift.dev/version": env!("CARGO_PKG_VERSION")},
                },
                "spec": {
                    "serviceAccountName": NAME,
                    "priorityClassName": "system-node-critical",
                    "nodeSelector": {"kubernetes.io/os": "linux"},
                    "tolerations": [{"operator": "Exists"}],
                    "terminationGracePeriodSeconds": 1,
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": inbox::USER,
                        "runAsGroup": inbox::USER,
                        "seccompProfile": {"type": "RuntimeDefault"},
                    },
                    "containers": [container],
                    "volumes": [
                        {"name": "inbox", "hostPath": {"path": inbox::DIRECTORY, "type": "Directory"}},
                    ],
                },
            },
        },
    })
}

/// Several objects as one, for kubectl.
pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

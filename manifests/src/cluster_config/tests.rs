use super::*;

const HEADER: &str = "apiVersion: sealift.dev/v1\nkind: Configuration\n";
const LAYERED: &str = "
apiServer: {flags: {v: 2, profiling: false}}
kubelet: {maxPods: 1, evictionHard: {a: 1%, b: 2%}}
roles:
  worker: {kubelet: {maxPods: 2}}
groups:
  - {name: big, labels: {pool: big}, kubelet: {maxPods: 3, evictionHard: {b: null}}}
  - {name: gpu, labels: {pool: big, gpu: true}, kubelet: {maxPods: 4}}
nodes:
  w1: {kubelet: {maxPods: 5}}
  cp1: {apiServer: {flags: {v: 4}}}
";

fn parse(body: &str) -> Result<ClusterConfig> {
    ClusterConfig::parse(format!("{HEADER}{body}").as_bytes())
}

fn node(name: &str, labels: &[(&str, &str)]) -> Identity {
    let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let is_control_plane = name.starts_with("cp");
    Identity { name: name.into(), uid: format!("uid-{name}"), is_control_plane, labels }
}

#[test]
fn each_layer_wins_over_those_below() {
    let (config, big) = (parse(LAYERED).unwrap(), [("pool", "big"), ("gpu", "true")]);
    let nodes = [
        node("cp1", &[]),
        node("w2", &big[1..]),
        node("w2", &big[..1]),
        node("w2", &big),
        node("w1", &big),
    ];
    let layers = nodes.map(|node| config.for_node(&node));
    for (layer, expected) in layers.iter().zip(1..) {
        assert_eq!(layer.kubelet["maxPods"], expected);
    }
    assert_eq!(layers[2].kubelet["evictionHard"], json!({"a": "1%", "b": null}));
    assert_eq!(json!(layers[0].api_server.flags), json!({"v": 4, "profiling": false}));
    assert_eq!(layers[1].api_server, PodSettings::default());
}

#[test]
fn a_replaced_machine_inherits_nothing() {
    let (old, new) = (node("w1", &[]), Identity { uid: "other".into(), ..node("w1", &[]) });
    let stored = parse(LAYERED).unwrap().bound_to(std::slice::from_ref(&old));
    assert_eq!(Vec::from_iter(stored.nodes.keys()), ["w1"]);
    assert_eq!(stored.for_node(&old).kubelet["maxPods"], 5);
    assert_eq!(stored.for_node(&new).kubelet["maxPods"], 2);
    assert!(stored.bound_to(&[new]).nodes.is_empty());
}

#[test]
fn what_is_written_reads_back() {
    let odd = r#"etcd: {flags: {a: "no", b: "0644", c: "1e3", d: "x: #y", e: [1, ""], f: null, g: "1_0"}}"#;
    for body in [LAYERED, odd, "", "kubelet:\napiServer:\ngroups:\n"] {
        let config = parse(body).unwrap();
        assert!(config.to_yaml().starts_with(HEADER), "{}", config.to_yaml());
        assert_eq!(ClusterConfig::parse(config.to_yaml().as_bytes()).unwrap(), config);
    }
    let saved = format!("\u{feff}---\n{HEADER}{LAYERED}\n").replace('\n', "\r\n");
    assert_eq!(ClusterConfig::parse(saved.as_bytes()).unwrap(), parse(LAYERED).unwrap());
}

#[test]
fn a_mistake_is_named() {
    for (body, expected) in [
        ("apiserver: {}", "line 3"),
        ("nodes: {w1: {kublet: {}}}", "kublet"),
        ("scheduler: {flags: {--v: 2}}", "scheduler.flags.--v"),
        ("scheduler: {flags: {feature-gates: {A: true}}}", "expected text"),
        ("apiServer: {flags: {advertise-address: 192.0.2.1}}", "belongs to one node"),
        ("kubelet: {providerID: x}", "each node keeps its own"),
        ("kubeletPatches: [{type: json, patch: [{op: add, path: /providerID}]}]", "its own"),
        ("groups: [{name: a}]", "needs labels"),
        ("groups: [{name: a, labels: {a: b}}, {name: a, labels: {a: c}}]", "groups[1]"),
        ("roles: {worker: {etcd: {flags: {a: b}}}}", "only a kubelet"),
        ("etcd: {volumes: [{name: a, hostPath: a}]}", "begins with /"),
        ("etcd: {patches: [{patch: [{op: add, path: /a}]}]}", "type: json"),
        ("nodes: {W_1: {}}", "not a Node name"),
        (&format!("# {}", "x".repeat(MAX_SIZE as usize)), "over the limit"),
    ] {
        let error = parse(body).unwrap_err();
        assert!(error.message.contains(expected), "{expected}: {error}");
    }
    assert!(ClusterConfig::parse(b"kubelet: {}").unwrap_err().message.contains("kind"));
}

#[test]
fn only_what_is_known_to_be_harmless_passes() {
    let harmless = "
apiServer:
  flags: {audit-log-path: /var/log/kubernetes/audit.log, audit-policy-file: /etc/kubernetes/audit.yaml, profiling: false}
  volumes:
    - {name: audit-log, hostPath: /var/log/kubernetes}
    - {name: audit-policy, hostPath: /etc/kubernetes/audit.yaml, readOnly: true}
etcd: {patches: [{patch: {spec: {containers: [{name: etcd, resources: {}, livenessProbe: {periodSeconds: 5}}]}}}]}
";
    for body in [LAYERED, harmless] {
        assert_eq!(parse(body).unwrap().unsigned_code(), [""; 0]);
    }
    let container =
        |fields| format!("etcd: {{patches: [{{patch: {{spec: {{containers: [{fields}]}}}}}}]}}");
    for body in [
        &container("{name: etcd, image: other}"),
        &container("{name: etcd, command: [sh]}"),
        &container("{name: etcd, env: [{name: LD_PRELOAD, value: /a}]}"),
        &container("{name: etcd, livenessProbe: {exec: {command: [sh]}}}"),
        &container("{name: other}"),
        "etcd: {patches: [{type: json, patch: []}]}",
        "scheduler: {flags: {kubeconfig: /a}}",
        "apiServer: {flags: {authorization-mode: null}}",
        "apiServer: {flags: {anonymous-auth: [false, true]}}",
        "apiServer: {flags: {audit-log-path: /var/log/../../etc/cron.d/a}}",
        "apiServer: {volumes: [{name: log, hostPath: /var/log/a, mountPath: /usr/local/bin}]}",
        "apiServer: {volumes: [{name: log, hostPath: /var/log/pods/a}]}",
        "scheduler: {volumes: [{name: kubeconfig, hostPath: /var/log/a}]}",
        "kubelet: {staticPodURL: 'http://a.invalid'}",
        "kubelet: {staticPodPath: /tmp}",
        "kubelet: {imageServiceEndpoint: 'unix:///a'}",
        "kubelet: {authorization: {mode: AlwaysAllow}}",
        "kubelet: {aFieldOfALaterRelease: 1}",
        "kubeletPatches: [{patch: {}}]",
    ] {
        assert_eq!(parse(body).unwrap().unsigned_code().len(), 1, "{body}");
    }
    let deep = parse("groups: [{name: a, labels: {a: b}, kubelet: {volumePluginDir: /a}}]");
    assert_eq!(deep.unwrap().unsigned_code(), ["groups[a].kubelet.volumePluginDir"]);
}

#[test]
fn a_minor_in_a_flag_never_loses_its_zero() {
    let flag = |value: &str| {
        let config = parse(&format!("apiServer: {{flags: {{emulated-version: {value}}}}}"))?;
        Result::<_>::Ok(flag_values(&config.api_server.flags["emulated-version"]))
    };
    assert_eq!(flag("'1.30'").unwrap(), ["1.30"]);
    assert_eq!(flag("1.33").unwrap(), ["1.33"]);
    for bare in ["1.40", "[1.40]"] {
        let message = flag(bare).unwrap_err().message;
        assert!(
            message.contains("emulated-version: YAML reads 1.40 as the number 1.4"),
            "{message}"
        );
    }
}

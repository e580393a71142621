//! Images that no object names: an operator's, and those that depend on the cluster.

use serde_json::json;

use super::*;
use crate::support::BUILD;

fn object(api: &str, kind: &str, body: &str) -> String {
    format!("apiVersion: {api}\nkind: {kind}\nmetadata: {{name: it}}\n{body}\n")
}

fn role(verb: &str) -> String {
    let rules = format!("rules: [{{apiGroups: [apps], resources: [daemonsets], verbs: [{verb}]}}]");
    object("rbac.authorization.k8s.io/v1", "Role", &rules)
}

fn question(site: &Site, index: usize) -> Value {
    site.run("addons --output json").json()["addons"][index]["operator"].clone()
}

#[test]
fn only_an_addon_that_can_lead_to_other_pods_is_asked() {
    let Some(site) = site() else { return };
    addon(&site, "manifests: web.yaml");
    let binding = |role| {
        let body = format!("roleRef: {{kind: ClusterRole, name: {role}}}");
        object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", &body)
    };
    let webhook = |resource| {
        let body = format!("webhooks: [{{rules: [{{resources: [{resource}]}}]}}]");
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", &body)
    };
    let orders = |resources| {
        role("create").replace("apps", "monitoring.coreos.com").replace("daemonsets", resources)
    };
    for (asked, spared) in [
        (role("create"), role("get")),
        (binding("cluster-admin"), binding("view")),
        (webhook("pods"), webhook("services")),
        (webhook("'*'], apiGroups: ['*'"), webhook("'*'], apiGroups: [apps")),
        (orders("prometheuses"), orders("servicemonitors, prometheusrules")),
        (object("a.example/v1", "Database", ""), object("cert-manager.io/v1", "Certificate", "")),
        (deployment("it", "image: auto"), deployment("it", "image: 'a/b:1'")),
    ] {
        site.write("web.yaml", &asked);
        assert!(question(&site, 0).as_str().is_some_and(|it| it.contains("/it ")), "{asked}");
        assert!(listed(&site).is_empty());
        site.write("web.yaml", &spared);
        assert_eq!(question(&site, 0), Value::Null, "{spared}");
    }
}

#[test]
fn a_custom_resource_is_asked_about_unless_its_controller_is_seen_to_start_nothing() {
    let Some(site) = site() else { return };
    let crd =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "spec: {group: a.example}");
    site.write("resource.yaml", object("a.example/v1", "Database", ""));
    let entries = ["controller", "resource"]
        .map(|it| format!("{{name: {it}, version: '1', manifests: {it}.yaml}}"));
    spec(&site, &format!("addons: [{}]", entries.join(", ")));
    let controller = deployment("it", "image: 'a/b:1'");
    let job = controller.replace("apps/v1", "batch/v1").replace("Deployment", "Job");
    for (verb, workload, is_asked) in [
        ("get", &*controller, false),
        ("create", &controller, true),
        ("get", "", true),
        ("get", &job, true),
    ] {
        site.write("controller.yaml", format!("{crd}---\n{}---\n{workload}", role(verb)));
        assert_eq!(question(&site, 1).is_string(), is_asked);
    }
    site.write("controller.yaml", format!("{crd}---\n{}", site.text("resource.yaml")));
    assert!(question(&site, 0).is_string());
}

#[test]
fn the_build_fails_until_the_question_has_an_answer() {
    let Some(site) = site() else { return };
    site.write("web.yaml", role("create"));
    let answer =
        |answer: &str| addon(&site, &format!("manifests: web.yaml, operatorImages: {answer}"));
    answer("null");
    site.run(BUILD).fails(2, &["Role/it may make pods", "`operatorImages`"]);
    answer("none");
    site.run(BUILD).succeeds();

    let list = "\u{feff}# ours\r\n\r\n registry.k8s.io/helper:1.0 # the agent\r\n";
    site.write("images.txt", list);
    site.upstream.put("/images.txt", Reply::new(200, list));
    let address = format!("'{}/images.txt'", site.upstream.server.url);
    for form in ["['registry.k8s.io/helper:1.0']", "images.txt", &address] {
        answer(form);
        site.run(BUILD).succeeds();
        assert_eq!(site.inspect()["addons"][0]["images"], json!(["registry.k8s.io/helper:1.0"]));
    }
    site.write("empty.txt", "\n");
    for (form, cause) in
        [("[a/b]", "no image with a tag"), ("empty.txt", "with no image"), ("true", "takes a list")]
    {
        answer(form);
        site.run(BUILD).fails(2, &[cause]);
    }
}

#[test]
fn an_image_that_depends_on_the_cluster_is_a_candidate() {
    let Some(site) = site() else { return };
    let behind = |condition: &str, name: &str| {
        let object = deployment(name, &format!("image: 'registry.k8s.io/{name}:1.0'"));
        format!("{{{{ if {condition} }}}}\n{object}{{{{ end }}}}")
    };
    let templates = [
        &deployment(
            "web",
            "image: 'registry.k8s.io/kubectl:{{ .Capabilities.KubeVersion.Version }}'",
        ),
        &deployment("fixed", "image: 'registry.k8s.io/fixed:1.33.4'"),
        &behind(".Capabilities.APIVersions.Has \"a.example/v1\"", "helper"),
        &behind("lookup \"v1\" \"Secret\" \"a\" \"b\"", "hook"),
    ];
    chart(&site, "web", "", &templates.map(String::as_str));
    addon(&site, "when: before 1.34, chart: {path: web}");
    let expected = [
        "found fixed:1.33.4",
        "found kubectl:v1.34.3",
        "undecided helper:1.0",
        "undecided kubectl:v1.33.$(PATCH)",
    ];
    assert_eq!(listed(&site), expected);
    assert!(site.run("addons").stdout.contains("web/templates/3.yaml uses `lookup`"));
}

#[test]
fn an_image_that_the_operator_runs_today_needs_a_successor() {
    let Some(site) = site() else { return };
    let crd =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "spec: {group: a.example}");
    site.write("web.yaml", format!("{crd}---\n{}", role("create")));
    let running = |group: &str, image: &str| {
        let (workload, owner) = (
            json!({"group": "apps", "kind": "StatefulSet", "name": "db"}),
            json!({"group": group, "kind": "Database", "name": "main"}),
        );
        json!({"owner": {"namespace": "shop", "workload": workload, "madeFor": owner}, "images": [image]})
    };
    let node = json!({"role": "control-plane", "count": 1, "platform": "linux/amd64", "os": "", "containerRuntime": "", "kubelet": "v1.33.4"});
    let inventory = json!({
        "apiVersion": "sealift.dev/v1", "kind": "Inventory", "controlPlane": ["v1.33.4"], "kubeadm": {}, "addonImages": [], "nodes": [node],
        "running": [running("a.example", "mirror.example/a/helper:0.9"), running("b.example", "b.example/other:1")],
    });
    site.write("i.json", inventory.to_string());
    let build = |answer: &str| {
        spec(
            &site,
            &format!(
                "inventory: i.json\naddons: [{{name: web, version: '1', manifests: web.yaml, {answer}}}]"
            ),
        );
        site.run(BUILD)
    };
    let said = build("operatorImages: none")
        .fails(2, &["StatefulSet shop/db of Database main runs mirror.example/a/helper:0.9"]);
    assert!(!said.stderr.contains("other"), "{}", said.stderr);
    build("operatorImages: ['registry.k8s.io/helper:1.0']").succeeds();
    build("operatorImages: ['registry.k8s.io/helper:1.0'], ignoreImages: ['registry.k8s.io/*']")
        .succeeds();
    // The image of today is no successor to itself.
    site.write(
        "sealift.yaml",
        site.text("sealift.yaml").replace("['registry.k8s.io/helper:1.0']", "none")
            + "\nimages: ['mirror.example/a/helper:0.9']",
    );
    site.run(BUILD).fails(2, &["runs mirror.example/a/helper:0.9"]);
    for name in ["mirror.example/a/helper", "'mirror.example/a/helper:0.9'", "'mirror.example/*'"] {
        build(&format!("operatorImages: none, ignoreImages: [{name}]")).succeeds();
    }
    build("operatorImages: none, ignoreImages: ['*']").fails(2, &["no successor"]);

    // Nor is another addon's image that only ends alike.
    site.write("other.yaml", deployment("other", "image: 'registry.k8s.io/b/helper:1.0'"));
    build("operatorImages: none}, {name: other, version: '1', manifests: other.yaml")
        .fails(2, &["runs mirror.example/a/helper:0.9, and the bundle has no successor"]);

    let mut inventory = inventory;
    let older = running("a.example", "mirror.example/a/helper:0.8");
    let two = json!([older, inventory["running"][0]]);
    for (running, warning) in
        [(two, "2 tags of mirror.example/a/helper run"), (json!([]), "lists no running images")]
    {
        inventory["running"] = running;
        site.write("i.json", inventory.to_string());
        let said = build("operatorImages: ['registry.k8s.io/helper:1.0']").succeeds();
        assert!(said.stderr.contains(warning), "{}", said.stderr);
    }
}

#[test]
fn a_name_that_lacks_its_tag_is_not_accepted_as_latest() {
    let Some(site) = site() else { return };
    site.write(
        "web.yaml",
        object("v1", "ConfigMap", "data: {HELPER_IMAGE: registry.k8s.io/helper}"),
    );
    addon(&site, "manifests: web.yaml, acceptImages: [registry.k8s.io/helper]");
    site.run(BUILD).fails(2, &["has no tag"]);
}

//! Where a secret must not get: messages, other programs, and the chart in the bundle.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use super::*;
use crate::access::{LOGIN, PASSWORD, demand_basic};
use crate::support::BUILD;

const WEB: &str = "image: 'registry.k8s.io/web:1.0'";

#[track_caller]
fn refused_quietly(site: &Site, cause: &str) {
    let refusal = site.run("lock").fails(2, &[cause]);
    assert!(!refusal.stderr.contains(PASSWORD), "{}", refusal.stderr);
}

#[test]
fn an_error_in_the_spec_shows_no_login_token_or_value() {
    let site = site();
    chart(&site, "web", "", &[&deployment("web", WEB)]);
    let host = &site.upstream.server.host;
    for (keys, cause) in [
        (format!("kustomize: 'http://me:hunter2@{host}/a'"), "is not a folder"),
        (format!("manifests: ['me:hunter2@{host}/a.yaml']"), "cannot read"),
        (format!("manifests: ['http://{host}/a.yaml?token=hunter2']"), "a query"),
        (format!("chart: {{path: '{host}/a.tgz?token=hunter2'}}"), "cannot read"),
        (r#"manifests: "kind: Secret\nstringData: {a: hunter2}""#.into(), "into a file"),
        ("chart: {path: web, values: 'token: hunter2'}".into(), "takes a mapping"),
        ("chart: {path: web, values: [token=hunter2]}".into(), "takes a mapping"),
        ("chart: {path: web, values: {token: hunter2}}, typo: 1".into(), "unknown field `typo`"),
        ("chart: {path: web}, patches: ['token: hunter2']".into(), "patch 1"),
    ] {
        addon(&site, &keys);
        refused_quietly(&site, cause);
    }
    let entry = "addons:\n- name: web\n  version: 1.0.0\n  chart:\n    path: web\n    values:";
    for (body, cause) in [
        (format!("{entry}\n      token: \"hunter2\\q\""), "12 |       token: ..."),
        (format!("{entry}\n    token: hunter2"), "unknown field `token`"),
        (format!("{entry}\n      key: |\n        a\n\thunter2"), "line 14"),
        (format!("files: [{{path: 'http://me:hunter2@{host}/a', destination: /a}}]"), ""),
        ("cluster: |\n  kubelet: {a: hunter2}".into(), "not its content"),
    ] {
        spec(&site, &body);
        let said = site.run("lock").stderr;
        assert!(said.contains("error: ") && said.contains(cause), "{said}");
        assert!(!said.contains(PASSWORD), "{said}");
    }
}

#[test]
fn helm_and_kustomize_do_not_quote_a_secret_when_they_fail() {
    let site = site();
    addon(&site, "chart: {path: web, values: {motd: hunter2}}");
    chart(&site, "web", "", &["{{ range .Values.motd }}{{ end }}"]);
    refused_quietly(&site, "can't iterate over <.Values.motd>");
    site.write("web/values.schema.json", r#"{"properties": {"motd": {"pattern": "^a$"}}}"#);
    refused_quietly(&site, "'<.Values.motd>' does not match");

    addon(&site, "kustomize: overlay");
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData:";
    site.write("overlay/a.yaml", format!("{secret} {{a: hunter2}}"));
    site.write("overlay/b.yaml", format!("{secret} [hunter2]"));
    site.write("overlay/env", b"a=hunter2\xff");
    for (kustomization, cause) in [
        ("secretGenerator: [{name: a, literals: [a=hunter2, b]}]", "expected key=value"),
        ("secretGenerator: [{name: a, envs: [env]}]", "env source files"),
        ("resources: [a.yaml]\npatches: [{path: b.yaml}]", "wrong node kind"),
        ("patches: [{path: b.yaml, patch: 'a: hunter2'}]", "patch and path"),
    ] {
        site.write("overlay/kustomization.yaml", kustomization);
        refused_quietly(&site, cause);
    }
}

#[test]
fn no_program_inherits_the_key_or_a_password() {
    let site = site();
    let noting = |name: &str, then: &str| {
        format!("#!/bin/sh\nenv >>'{}'\n{then}\n", site.path(&format!("{name}.env")).display())
    };
    let kubeadm = String::from_utf8(site.upstream.get("/release/v1.34.3/bin/linux/amd64/kubeadm"));
    let kustomize = format!("shift; exec '{}' build \"$@\"", program("kustomize"));
    let (kubeadm, kubectl) =
        (noting("kubeadm", &kubeadm.unwrap()), noting("kustomize", &kustomize));
    for arch in ["amd64", "arm64"] {
        site.upstream.file(&format!("v1.34.3/bin/linux/{arch}/kubeadm"), kubeadm.as_bytes());
        site.upstream.file(&format!("v1.34.3/bin/linux/{arch}/kubectl"), kubectl.as_bytes());
    }
    let answer = json!({"Username": "me", "Secret": PASSWORD});
    site.write("bin/docker-credential-test", noting("helper", &format!("echo '{answer}'")));
    fs::set_permissions(site.path("bin/docker-credential-test"), Permissions::from_mode(0o755))
        .unwrap();
    site.write(".docker/config.json", json!({"credsStore": "test"}).to_string());
    demand_basic(&site, "/v2");

    site.write("overlay/kustomization.yaml", "resources: [web.yaml]");
    site.write("overlay/web.yaml", deployment("web", WEB));
    let login = "login: {user: me, passwordEnv: CHARTS}";
    let url = &site.upstream.server.url;
    spec(
        &site,
        &format!(
            "addons:\n- {{name: web, version: 1.0.0, kustomize: overlay}}\n\
             - {{name: db, version: 1.0.0, chart: {{repository: '{url}/absent', {login}}}}}"
        ),
    );
    let mut build = site.command(&BUILD.replace("--key key", "--key-env RELEASE"));
    build.env("PATH", format!("{}:/usr/bin:/bin", site.path("bin").display()));
    build.envs([("RELEASE", site.text("key")), ("COPY", site.text("key"))]);
    build.envs([("SEALIFT_PASSPHRASE", PASSWORD), ("CHARTS", PASSWORD), ("CLOUD_TOKEN", LOGIN)]);
    Outcome::of(&mut build).fails(1, &["absent/index.yaml"]);
    // The helper is asked only once the addons are made.
    let without_chart = site.text("sealift.yaml").replace("- {name: db", "# ");
    site.write("sealift.yaml", without_chart);
    Outcome::of(build.env_remove("CHARTS")).succeeds();

    for (name, logs_in) in [("kubeadm", false), ("kustomize", true), ("helper", true)] {
        let seen = site.text(&format!("{name}.env"));
        assert!(!seen.contains("PRIVATE KEY") && !seen.contains(PASSWORD), "{name}: {seen}");
        assert_eq!(seen.contains("CLOUD_TOKEN"), logs_in, "{name}");
    }
}

#[test]
fn what_only_lies_in_a_charts_directory_does_not_travel() {
    let site = site();
    let page = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n\
                data: {a: {{ .Files.Get \"files/.htaccess\" | quote }}}";
    chart(&site, "web", "", &[&deployment("web", WEB), page]);
    chart(&site, "web/charts/db", "", &[]);
    site.write("web/files/.htaccess", "deny");
    for name in [".git/config", ".env", ".direnv/a", "values.yaml~", "charts/db/.git/config"] {
        site.write(&format!("web/{name}"), PASSWORD);
    }
    site.write("web/.git/objects/pack/large", vec![0; 6 << 20]);
    addon(&site, "chart: {path: web}");
    let said = site.run(BUILD).succeeds().stderr;
    assert!(
        said.contains("no template reads: web/.direnv, web/.env, web/charts/db/.git"),
        "{said}"
    );
    site.extract();
    let tar = |arguments: &str| {
        Outcome::of(Command::new("tar").args(arguments.split(' ')).current_dir(site.path("")))
    };
    let content = tar("-xzOf x/addons/web/1.0.0/chart.tgz").succeeds().stdout;
    assert!(content.contains("deny") && !content.contains(PASSWORD), "{content}");

    // A subchart's login is not left out, but refused; so is a checkout that was packed by hand.
    fs::remove_dir_all(site.path("web/.git")).unwrap();
    tar("-czf web.tgz web").succeeds();
    let dependency = "dependencies: [{name: c, repository: 'https://me:hunter2/x@example.com'}]";
    site.write("web/charts/db/Chart.lock", dependency);
    refused_quietly(&site, "has a login");
    addon(&site, "chart: {path: web.tgz}");
    refused_quietly(&site, "web/charts/db/.git/config");
}

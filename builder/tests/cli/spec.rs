//! Specs as people write them.

use crate::support::{BUILD, Site};

#[test]
fn an_error_names_the_file_and_the_line_and_nothing_is_fetched() {
    let site = Site::new();
    for (body, line, cause) in [
        ("kubernetes:\n  to: 1.34\nimage: [a]", 7, "unknown field `image`"),
        ("kubernetes:\n  to: 1.34\n  form: 1.33", 7, "unknown field `form`"),
        ("kubernetes:\n  to: latest", 6, "not a version like 1.34.3 or 1.34"),
        ("kubernetes:\n  from: 1.34.3\n  to: 1.33", 7, "cannot be downgraded"),
        ("kubernetes:\n  from: 1.34.3\n  to: 1.34.2", 7, "cannot be downgraded"),
        ("kubernetes:\n  from: 1.3\n  to: 1.34", 7, "more than 20 minors"),
        ("kubernetes:\n  from: 1.33", 6, "missing field `to`"),
        (
            "kubernetes: {to: 1.34}\nplatforms:\n- linux/amd64\n- windows/amd64",
            8,
            "not one of the platforms",
        ),
        ("kubernetes: {to: 1.34}\nplatforms: []", 6, "at least one"),
        ("kubernetes: {to: 1.34}\nimages:\n- a\n- Not/Valid", 8, "not an image reference"),
        ("kubernetes: {to: 1.34}\nname: again", 6, "duplicate"),
        ("kubernetes:\n\tto: 1.34", 6, "tab"),
        ("kubernetes:\n  to:\u{a0}1.34", 6, "line 6 has a no-break space"),
    ] {
        site.spec(body);
        site.run("lock").fails(2, &[&format!("sealift.yaml: line {line}: "), cause]);
    }
    site.spec("kubernetes: {to: 1.34}");
    let good = site.text("sealift.yaml");
    for (from, to, line) in [
        ("dev/v1", "dev/v2", 1),
        ("Bundle", "Pod", 2),
        ("prod", "../prod", 3),
        ("2026.12.1", "''", 4),
        ("binaries: http", "binaries: ftp", 7),
    ] {
        site.write("sealift.yaml", good.replace(from, to));
        site.run("lock").fails(2, &[&format!("sealift.yaml: line {line}: "), to]);
    }
    assert!(site.upstream.server.take_requests().is_empty());
}

#[test]
fn an_error_does_not_show_a_password() {
    let site = Site::new();
    for url in [
        "ftp://me:hunter2@host",
        "https://me:hunter2/x@host",
        "[me:hunter2@host]",
        "me:hunter2@host:port",
        "https://me:hunter2@shared:x",
    ] {
        site.spec_with_sources("kubernetes: {to: 1.34}", url, &site.upstream.server.url);
        let outcome = site.run("lock").fails(2, &["line 7"]);
        assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
    }
}

#[test]
fn a_missing_empty_or_huge_spec_is_a_usage_error() {
    let site = Site::new();
    site.run("lock -f absent.yaml").fails(2, &["no spec at absent.yaml", "sealift init"]);
    site.write("sealift.yaml", "");
    site.run("lock").fails(2, &["sealift.yaml: the file is empty"]);
    site.write("sealift.yaml", "#\n".repeat(600_000));
    site.run("lock").fails(2, &["sealift.yaml is over the limit of 1.0 MiB"]);
}

#[test]
fn a_minor_that_ends_in_zero_is_that_minor_however_the_file_was_saved() {
    let site = Site::new();
    site.upstream.release("1.30.9");
    for to in ["1.30", "v1.30", "'1.30'"] {
        site.spec(&format!("kubernetes:\n  to: {to}"));
        site.write(
            "sealift.yaml",
            format!("\u{feff}{}", site.text("sealift.yaml").replace('\n', " \r\n\r\n")),
        );
        assert_eq!(site.run("lock --output json").json()["hops"][0]["version"], "v1.30.9");
    }
}

#[test]
fn the_configuration_travels_inline_or_from_a_file() {
    let site = Site::new();
    let header = "apiVersion: sealift.dev/v1\r\nkind: Configuration\r\n";
    site.write("cluster.yaml", format!("{header}kubelet: {{maxPods: 50}}\r\n"));
    for cluster in ["cluster.yaml", "{kubelet: {maxPods: 50}}"] {
        site.spec(&format!("kubernetes: {{to: 1.34}}\ncluster: {cluster}"));
        site.run(BUILD).succeeds();
        assert_eq!(site.inspect()["cluster"], serde_json::json!({"kubelet": {"maxPods": 50}}));
    }
    site.spec("kubernetes: {to: 1.34}\ncluster: {kubelet: {providerID: a}}");
    site.run("lock").fails(2, &["sealift.yaml", "cluster: kubelet.providerID"]);
    site.spec("kubernetes: {to: 1.34}\ncluster: cluster.yaml");
    site.write("cluster.yaml", format!("{header}kublet: {{}}"));
    site.run("lock").fails(2, &["cluster.yaml: line 3", "kublet"]);
}

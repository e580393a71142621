use sealift_bundle::testing::tree;

use crate::site::{BUNDLE, NODES, Site};

#[test]
fn each_nodes_findings_are_gathered_and_nothing_is_left() {
    let site = Site::at("1.33.4");
    site.put("w1/no-runtime", "");
    site.put("w2/down", "");
    let roots = || NODES.map(|node| tree(&site.path(&format!("{node}/root"))));
    let before = roots();
    for command in [&["plan"][..], &["upgrade", "--dry-run"]] {
        let flags = [BUNDLE, "--cluster", "--trust=media/release.pub", "--output=json"];
        let preview = site.run(&[command, &flags].concat()).expect(4, &[]).json();
        for (node, text) in [("w1", "containerd is down on w1"), ("w2", "No route to host")] {
            let findings = preview["findings"].as_array().unwrap();
            let mut own = findings.iter().filter(|finding| finding["node"] == node);
            assert!(own.any(|finding| finding.to_string().contains(text)), "{preview:#}");
        }
        assert_eq!(preview["uncheckedNodes"], serde_json::json!([]));
        assert_eq!(roots(), before);
    }
}

#[test]
fn a_node_that_does_not_trust_the_bundle_makes_it_untrusted() {
    let site = Site::at("1.33.4");
    site.remove("w1/root/etc/sealift/trusted/release.pub");
    site.run(&["plan", BUNDLE, "--cluster"]).expect(3, &["[node] w1: could not check"]);
    assert_eq!(site.copies("w1"), [""; 0]);
}

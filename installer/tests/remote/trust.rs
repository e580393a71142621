//! Each node applies the quorum and its own record of what it has applied.

use sealift_bundle::testing::key;
use sealift_manifests::Digest;
use sealift_signing::SigningKey;
use serde_json::json;

use crate::site::{BUNDLE, NODES, Site, sample};

#[test]
fn a_quorum_holds_on_every_node() {
    let site = Site::at("1.33.4");
    let officer = SigningKey::from_seed([2; 32], "officer");
    site.put("media/officer.pub", officer.public().to_openssh());
    site.put("w2/root/etc/sealift/trusted/officer.pub", officer.public().to_openssh());
    site.put("w2/root/etc/sealift/trusted/policy.json", r#"{"format": 1, "quorum": 2}"#);
    site.upgrade(&[]).expect(3, &["w2: ", "it has 1 of the 2 trusted signatures"]);
    assert_eq!(site.started(), [""; 0]);

    sample().write_signed(&site.path(BUNDLE), &[key(), officer], None);
    site.upgrade(&["--trust=media/release.pub", "--trust=media/officer.pub", "--quorum=2"])
        .expect(0, &[]);
    for node in NODES {
        assert!(site.lines(&format!("{node}/arguments")).contains(&"--quorum=2".to_owned()));
    }
}

#[test]
fn a_replay_on_one_node_starts_no_installer_unless_it_is_allowed() {
    let site = Site::at("1.33.4");
    let newest = json!({"sample": {"version": "2", "digest": Digest::of("")}});
    site.put(
        "w1/root/var/lib/sealift/applied.json",
        json!({"format": 1, "newest": newest}).to_string(),
    );
    let message = "sample 1 is older than sample 2";
    site.run(&["plan", BUNDLE, "--cluster"]).expect(4, &["w1: ", message]);
    site.upgrade(&[]).expect(4, &["w1: ", message]);
    assert_eq!(site.started(), [""; 0]);

    let flags = ["--allow-older", "--allow-expired"];
    site.upgrade(&flags).expect(0, &[]);
    for node in NODES {
        assert!(site.lines(&format!("{node}/arguments")).windows(2).any(|given| given == flags));
    }
}

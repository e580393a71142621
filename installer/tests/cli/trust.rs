//! `sealift-node trust`, and what it means for a bundle.

use sealift_bundle::testing::key;
use sealift_signing::SigningKey;
use serde_json::json;

use crate::worker::Worker;

#[test]
fn a_bundle_is_accepted_for_exactly_as_long_as_its_key_is_trusted() {
    let (worker, fingerprint) = (Worker::at("1.32.3"), key().public().fingerprint());
    assert!(worker.run(&format!("trust remove {fingerprint}")).starts_with("No key is trusted"));
    worker.assert_refused(&["verify FILE"], 3, "no key is trusted yet");
    worker.run("trust add release.pub");
    assert_eq!(worker.run("trust list"), format!("Trusted keys:\n  {fingerprint} test\n"));
    assert!(worker.run("verify prod.sealift").contains(&fingerprint));
}

#[test]
fn a_key_that_passed_through_windows_is_the_same_key() {
    let line = key().public().to_openssh().trim().to_owned();
    let keys = json!([{"fingerprint": key().public().fingerprint(), "comment": "test"}]);
    for text in [format!("{line}\r\n"), format!("\u{feff}{line}\r\n\r\n"), line] {
        let worker = Worker::bare();
        worker.put("carried.pub", text);
        assert_eq!(worker.json("trust add carried.pub"), json!({"changed": true, "keys": keys}));
        assert_eq!(worker.json("trust add release.pub"), json!({"changed": false, "keys": keys}));
    }
}

#[test]
fn the_trust_flag_replaces_the_store() {
    let worker = Worker::at("1.32.3");
    worker.put("other.pub", SigningKey::from_seed([2; 32], "other").public().to_openssh());
    worker.assert_refused(&["verify FILE --trust other.pub"], 3, "is not trusted");
    worker.run("verify prod.sealift --trust other.pub --trust release.pub");
}

#[test]
fn what_is_no_public_key_is_a_usage_error() {
    let worker = Worker::bare();
    worker.put("private", key().to_openssh());
    worker.put("empty.pub", "");
    worker.assert_refused(&["trust add private"], 2, "give the .pub file");
    worker.assert_refused(&["trust add empty.pub"], 2, "empty.pub");
    worker.assert_refused(&["trust add absent.pub"], 2, "cannot read absent.pub");
    worker.assert_refused(&["trust remove SHA256:none"], 2, "no trusted key has the fingerprint");
}

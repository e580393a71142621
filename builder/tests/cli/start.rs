//! `keygen` and `init`.

use std::os::unix::fs::PermissionsExt;

use sealift_manifests::spec::Spec;

use crate::support::Site;

#[test]
fn a_private_key_is_readable_only_by_its_owner() {
    let site = Site::new();
    let report = site.run("keygen keys/prod.v2 --output json").json();
    assert_eq!(report["publicKey"], "keys/prod.v2.pub");
    assert_eq!(site.path("keys/prod.v2").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(site.text("keys/prod.v2.pub").starts_with("ssh-ed25519 "));
}

#[test]
fn keygen_overwrites_neither_half() {
    let site = Site::new();
    let before = site.read("key");
    site.run("keygen key").fails(4, &["key exists already"]);
    assert_eq!(site.read("key"), before);

    site.write("other.pub", "mine");
    site.run("keygen other").fails(4, &["other.pub exists already"]);
    assert_eq!(site.text("other.pub"), "mine");
    assert!(!site.path("other").exists());
}

#[test]
fn init_writes_a_valid_spec_whose_examples_are_valid_too() {
    let site = Site::new();
    site.run("init -f new/sealift.yaml").succeeds();
    let text = site.text("new/sealift.yaml");
    assert!(Spec::parse(text.as_bytes()).unwrap().images.is_empty());
    let uncommented = Spec::parse(text.replace("\n#  ", "\n  ").as_bytes()).unwrap();
    assert_eq!(
        (uncommented.images.len(), uncommented.sources.binaries().host()),
        (1, "files.example.com")
    );
}

#[test]
fn init_keeps_an_existing_spec() {
    let site = Site::new();
    let before = site.read("sealift.yaml");
    site.run("init").fails(4, &["sealift.yaml exists already"]);
    assert_eq!(site.read("sealift.yaml"), before);
}

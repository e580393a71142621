//! Artifacts with no signature, what the spec can demand, and mistakes in that section.

use super::authority::{GOOGLE, ISSUED, TRUST, attach, record};
use super::keyless::{ROOT, signed_site};
use super::*;
use crate::support::BUILD;

#[test]
fn a_checksum_is_recorded_with_who_gave_it_and_can_be_demanded() {
    let site = Site::new();
    put(&site, "/tool", "fetched");
    site.write("note", "local");
    let image = format!("{BUSYBOX}@{}", digest_of(&site, "busybox", "1"));
    let (url, sum) = (&site.upstream.server.url, sha256(b"fetched"));
    let body = format!(
        "kubernetes: {{to: 1.34.3}}\nimages: [{image}]\nfiles: [{{path: note, destination: /note}}, \
         {{url: '{url}/tool', sha256: '{sum}', destination: /tool}}]"
    );
    site.spec(&body);
    build_anew(&site).succeeds();
    let (in_spec, nothing) =
        (json!({"level": "checksum", "from": "spec"}), json!({"level": "nothing"}));
    assert_eq!(recorded(&site, &image), in_spec);
    assert_eq!(recorded(&site, "/tool"), in_spec);
    assert_eq!(recorded(&site, "/note"), nothing);
    assert_eq!(recorded(&site, "sealift-node for linux/amd64"), nothing);

    site.spec(&format!("{body}\nprovenance: {{require: {{files: checksum, images: checksum}}}}"));
    for command in [&format!("{BUILD} --locked"), "lock"] {
        let refusal =
            site.run(command).fails(1, &["file /note", "level nothing, and needs checksum"]);
        assert!(!refusal.stderr.contains("/tool") && !refusal.stderr.contains("busybox"));
    }
}

#[test]
fn a_demand_for_signatures_lists_all_that_lack_one() {
    let site = Site::new();
    ask(&site, "require: {binaries: signature}");
    build_anew(&site)
        .fails(1, &["binary kubeadm", "binary kubectl", "binary kubelet", "has no signature"]);
    ask(&site, "require: {kubernetesImages: signature}");
    let refusal = build_anew(&site).fails(1, &["pause:3.10 has no signature", "etcd:3.34.0-0"]);
    assert!(!refusal.stderr.contains("busybox:1 has"));

    let (site, authority) = signed_site();
    build_anew(&site).succeeds();
    let required = format!(
        "signers: [{{images: [registry.k8s.io/busybox], identity: {TRUST}, issuer: '{GOOGLE}', required: true}}]"
    );
    for demand in ["require: {images: signature}", &required] {
        ask(&site, &format!("{ROOT}, {demand}"));
        site.run(BUILD).fails(1, &["busybox:1 has no signature"]);
    }
    // The source is asked again, although the lock says that it had none.
    let digest = digest_of(&site, "busybox", "1");
    let layer = authority.layer(&site, "busybox", &digest, &authority.issue(TRUST, GOOGLE), ISSUED);
    attach(&site, "busybox", &digest, &[layer]);
    site.run(BUILD).succeeds();
    assert_eq!(recorded(&site, BUSYBOX), record(TRUST, GOOGLE, true));
}

#[test]
fn a_signer_that_covers_nothing_is_named() {
    let site = Site::new();
    let signer =
        |more| format!("signers: [{{images: [busybox], identity: a@b.c, issuer: x{more}}}]");
    ask(&site, &signer(""));
    let warned = build_anew(&site).succeeds().stderr;
    assert!(warned.contains("Warning: nothing matches docker.io/library/busybox"), "{warned}");
    ask(&site, &signer(", required: true"));
    site.run(BUILD).fails(2, &["nothing matches docker.io/library/busybox"]);
}

#[test]
fn a_mistake_in_the_section_names_its_line() {
    let site = Site::new();
    for (section, cause) in [
        ("require: {binaries: signed}", "signed"),
        ("require: {image: signature}", "image"),
        ("require: {packages: signature}", "repositoryKey is the most"),
        ("require: {helm: signature}", "checksum is the most"),
        ("signers: [{key: a.pub}]", "needs `binaries: true`, `images` or `files`"),
        ("signers: [{binaries: true, identity: a@b.c}]", "an identity and an issuer"),
        ("signers: [{binaries: true, key: a.pub, identity: a, issuer: b}]", "either a key"),
        ("signers: [{binaries: true, identity: '.*', issuer: b}]", "would admit anybody"),
        ("signers: [{binaries: true, identity: a, issuer: '*'}]", "exact address"),
        ("signers: [{binaries: true, key: 'awskms:///alias/a'}]", "cosign public-key"),
        ("signers: [{images: ['nginx:1'], key: a.pub}]", "with no tag"),
    ] {
        ask(&site, section);
        site.run("lock").fails(2, &["line 7", cause]);
    }
    assert_eq!(site.upstream.server.take_requests().len(), 0);
}

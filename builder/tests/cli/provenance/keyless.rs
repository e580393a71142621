//! Keyless signatures, laid out as Kubernetes publishes them.

use rcgen::ExtendedKeyUsagePurpose;

use super::authority::*;
use super::*;

pub const ROOT: &str = "trustedRoot: root.json";
const APISERVER: &str = "registry.k8s.io/kube-apiserver:v1.34.3";
const LOG_ENTRY: &str = "dev.sigstore.cosign/bundle";

/// A site whose release is signed, and whose busybox is not.
pub fn signed_site() -> (Site, Authority) {
    let (site, authority) = (Site::new(), Authority::new());
    authority.sign_release(&site, "1.34.3");
    ask(&site, ROOT);
    (site, authority)
}

#[test]
fn a_release_is_recorded_with_its_two_signers() {
    let (site, _) = signed_site();
    ask(&site, &format!("{ROOT}, require: {{binaries: signature, kubernetesImages: signature}}"));
    build_anew(&site).succeeds();
    assert_eq!(recorded(&site, KUBELET), record(STAGING, GOOGLE, false));
    assert_eq!(recorded(&site, APISERVER), record(TRUST, GOOGLE, true));
    let shown = site.run("inspect out.tar").succeeds().stdout;
    for part in [
        format!(
            "  signature by {TRUST} ({GOOGLE}), witnessed\n    image      registry.k8s.io/coredns"
        ),
        format!(
            "  signature by {STAGING} ({GOOGLE}), not witnessed\n    binary     kubeadm v1.34.3"
        ),
        format!("  checksum from its source\n    image      {BUSYBOX}\n"),
        "  no signature or checksum\n    installer  sealift-node for linux/amd64\n".into(),
    ] {
        assert!(shown.contains(&part), "{part}\nis not in\n{shown}");
    }

    // The lock follows the root's keys, and not their labels.
    site.write("root.json", site.text("root.json").replace("ca.invalid", "renamed.invalid"));
    let locked = format!("{} --locked", crate::support::BUILD);
    site.run(&locked).succeeds();
    site.write("root.json", site.text("root.json").replace("2020-01-01", "2021-01-01"));
    site.run(&locked).fails(2, &[KUBELET, "is not checked"]);

    // The public Sigstore does not know this authority.
    ask(&site, "");
    build_anew(&site).fails(1, &["binary kubeadm", "no authority of the trusted root"]);
}

#[test]
fn each_link_from_the_root_to_a_binary_is_checked() {
    let (site, mut authority) = signed_site();
    let path = format!("{BINARIES}/kubelet");
    let refused = |leaf: Leaf, cause: &str| {
        leaf.sign_file(&site, &path);
        build_anew(&site).fails(1, &[KUBELET, cause]);
    };
    refused(authority.issue(TRUST, GOOGLE), &format!("one names {TRUST}"));
    refused(authority.issue(&format!("{STAGING}.example"), GOOGLE), "one names");
    refused(authority.issue(STAGING, "https://issuer.example"), "(https://issuer.example)");
    refused(Authority::new().issue(STAGING, GOOGLE), "no authority");
    refused(
        authority.issue_for(STAGING, GOOGLE, ExtendedKeyUsagePurpose::ServerAuth),
        "for code signing",
    );
    let log = std::mem::replace(&mut authority.log, key());
    refused(authority.issue(STAGING, GOOGLE), "no certificate log");
    authority.log = log;

    // A true certificate does not make a signature by another key, or of other content.
    let leaf = authority.issue(STAGING, GOOGLE);
    put(&site, &format!("{path}.cert"), leaf.certificate.pem());
    build_anew(&site).fails(1, &[KUBELET, "does not match the pinned"]);
    leaf.sign_file(&site, &path);
    put(&site, &format!("{path}.cert"), leaf.certificate.pem());
    build_anew(&site).succeeds();
    site.upstream.file("v1.34.3/bin/linux/amd64/kubelet", b"another, with a checksum to match");
    build_anew(&site).fails(1, &[KUBELET, "does not match the pinned"]);
    site.upstream.remove(&format!("{path}.cert"));
    build_anew(&site).fails(1, &[KUBELET, "no certificate"]);

    let mut root = authority.root();
    root["certificateAuthorities"][0]["validFor"]["end"] = "2023-01-01T00:00:00Z".into();
    site.write("root.json", root.to_string());
    build_anew(&site).fails(1, &["binary kubeadm", "no authority"]);
}

#[test]
fn each_link_from_the_root_to_an_image_is_checked() {
    let (site, authority) = signed_site();
    let digest = digest_of(&site, "kube-apiserver", "v1.34.3");
    let layer =
        |by: &Authority, leaf: &Leaf, time| by.layer(&site, "kube-apiserver", &digest, leaf, time);
    let refused = |layers: &[Value], cause: &str| {
        attach(&site, "kube-apiserver", &digest, layers);
        build_anew(&site).fails(1, &[APISERVER, cause]);
    };
    let (leaf, stranger) = (authority.issue(TRUST, GOOGLE), Authority::new());
    let good = layer(&authority, &leaf, ISSUED);
    let staging = layer(&authority, &authority.issue(STAGING, GOOGLE), ISSUED);
    let other = layer(&authority, &authority.issue("other@example.com", GOOGLE), ISSUED);
    refused(&[other], "one names other@example.com");
    refused(&[layer(&authority, &stranger.issue(STAGING, GOOGLE), ISSUED)], "certificate chain");
    refused(&[layer(&authority, &stranger.issue(TRUST, GOOGLE), ISSUED)], "certificate chain");
    refused(&[layer(&stranger, &leaf, ISSUED)], "wrong signature");
    refused(&[layer(&authority, &leaf, ISSUED + 3600)], "expired");

    let late = layer(&authority, &leaf, ISSUED + 3600).to_string();
    let backdated = late.replace(&(ISSUED + 3600).to_string(), &ISSUED.to_string());
    refused(&[serde_json::from_str(&backdated).unwrap()], "SET verification failed");
    let mut bad = good.clone();
    bad["annotations"][LOG_ENTRY] = staging["annotations"][LOG_ENTRY].clone();
    refused(std::slice::from_ref(&bad), "wrong signature");
    bad["annotations"].as_object_mut().unwrap().remove(LOG_ENTRY);
    refused(std::slice::from_ref(&bad), "no log entry or timestamp");
    // A good one does not excuse it.
    refused(&[good, bad], "no log entry or timestamp");

    let pause = digest_of(&site, "pause", "3.10");
    let for_pause = authority.layer(&site, "kube-apiserver", &pause, &leaf, ISSUED);
    refused(&[for_pause], &format!("it is for {pause}, and not for the pinned {digest}"));
}

#[test]
fn the_staging_signature_counts_where_the_promoters_is_missing() {
    let (site, authority) = signed_site();
    ask(&site, &format!("{ROOT}, require: {{kubernetesImages: signature}}"));
    let digest = digest_of(&site, "kube-apiserver", "v1.34.3");
    let [staging, trust] = [STAGING, TRUST].map(|identity| {
        let leaf = authority.issue(identity, GOOGLE);
        authority.layer(&site, "kube-apiserver", &digest, &leaf, ISSUED)
    });
    for (layers, signer) in [(vec![staging.clone(), trust], TRUST), (vec![staging], STAGING)] {
        attach(&site, "kube-apiserver", &digest, &layers);
        build_anew(&site).succeeds();
        assert_eq!(recorded(&site, APISERVER), record(signer, GOOGLE, true));
    }
    // A signer of the spec replaces both of Kubernetes' own.
    let signer =
        format!("{{images: [registry.k8s.io/*], identity: '{TRUST}', issuer: '{GOOGLE}'}}");
    ask(&site, &format!("{ROOT}, signers: [{signer}]"));
    build_anew(&site).fails(1, &[APISERVER, &format!("one names {STAGING}")]);
}

#[test]
fn the_spec_names_an_identity_by_a_pattern_with_a_root_of_its_own() {
    const ISSUER: &str = "https://ci.example";
    let ((site, _), own) = (signed_site(), Authority::new());
    let signer = format!(
        "{{images: [registry.k8s.io/busy*], identity: 'https://git.example/app@refs/tags/*', issuer: '{ISSUER}', trustedRoot: own.json}}"
    );
    ask(&site, &format!("{ROOT}, signers: [{signer}]"));
    site.write("own.json", own.root().to_string());
    let digest = digest_of(&site, "busybox", "1");
    let layer =
        |identity| own.layer(&site, "busybox", &digest, &own.issue(identity, ISSUER), ISSUED);

    attach(&site, "busybox", &digest, &[layer("https://git.example/app@refs/heads/main")]);
    build_anew(&site).fails(1, &[BUSYBOX, "one names https://git.example/app@refs/heads/main"]);
    let identity = "https://git.example/app@refs/tags/v1";
    let mut good = layer(identity);
    attach(&site, "busybox", &digest, std::slice::from_ref(&good));
    build_anew(&site).succeeds();
    assert_eq!(recorded(&site, BUSYBOX), record(identity, ISSUER, true));
    assert_eq!(recorded(&site, APISERVER), record(TRUST, GOOGLE, true));

    // An authority that keeps no logs.
    let mut root = own.root();
    (root["tlogs"], root["ctlogs"]) = (json!([]), json!([]));
    site.write("own.json", root.to_string());
    good["annotations"].as_object_mut().unwrap().remove(LOG_ENTRY);
    attach(&site, "busybox", &digest, &[good]);
    build_anew(&site).succeeds();
    assert_eq!(recorded(&site, BUSYBOX), record(identity, ISSUER, false));

    site.write("own.json", own.issue(identity, ISSUER).certificate.pem());
    build_anew(&site).fails(2, &["own.json as a Sigstore trusted root"]);
}

#[test]
fn a_kubeadm_with_a_wrong_signature_never_runs() {
    // One of the two is not this machine's, and then its kubeadm is fetched only to be run.
    for platform in ["linux/amd64", "linux/arm64"] {
        let (site, _) = signed_site();
        let Some(host) = sealift_manifests::Platform::host() else { return };
        let script = format!("#!/bin/sh\n: >'{}'\n", site.path("ran").display());
        site.upstream.file(&format!("v1.34.3/bin/{host}/kubeadm"), script.as_bytes());
        site.spec(&format!(
            "kubernetes: {{to: 1.34.3}}\nplatforms: [{platform}]\nprovenance: {{{ROOT}}}"
        ));
        build_anew(&site).fails(1, &[&format!("kubeadm v1.34.3 for {host}"), "wrong signature"]);
        assert!(!site.path("ran").exists());
    }
}

//! The record over time: sources that fail, sources that lose signatures, and early locks.

use super::authority::{GOOGLE, STAGING, record};
use super::keyless::{ROOT, signed_site};
use super::*;
use crate::support::BUILD;

fn is_signature(path: &str) -> bool {
    [".sig", ".cert", ".sigstore.json"].iter().any(|ending| path.ends_with(ending))
        || path.contains("/referrers/")
        || path.contains("/manifests/sha256-")
}

fn answer_for_signatures(site: &Site, status: u16) {
    site.upstream.fault(move |request, reply| match is_signature(request.path()) {
        true => Reply::new(status, ""),
        false => reply,
    });
}

#[test]
fn a_mirror_without_signatures_is_recorded_as_that() {
    let site = Site::new();
    for status in [404, 403] {
        answer_for_signatures(&site, status);
        build_anew(&site).succeeds();
        assert_eq!(recorded(&site, KUBELET), published());
        assert_eq!(recorded(&site, "registry.k8s.io/pause:3.10"), published());
    }
    for (status, body) in [(400, ""), (405, ""), (501, ""), (200, "<html>")] {
        site.upstream.fault(move |request, reply| match request.path().contains("/referrers/") {
            true => Reply::new(status, body),
            false => reply,
        });
        build_anew(&site).succeeds();
    }
}

#[test]
fn a_source_that_fails_to_answer_has_not_said_unsigned() {
    let (site, _) = signed_site();
    let pause = digest_of(&site, "pause", "3.10");
    for (path, name) in [
        (format!("{BINARIES}/kubelet.sig"), KUBELET),
        (format!("{BINARIES}/kubelet.cert"), KUBELET),
        (format!("{BINARIES}/kubelet.sigstore.json"), KUBELET),
        (format!("/v2/pause/referrers/{pause}"), "pause:3.10"),
        (tag_path("pause", &pause), "pause:3.10"),
        (tag_path("pause", &pause) + ".sig", "pause:3.10"),
    ] {
        site.upstream.fault(move |request, reply| match request.path() == path {
            true => Reply::new(503, ""),
            false => reply,
        });
        build_anew(&site).fails(1, &[name, "503", "tried 6 times"]);
    }
    site.upstream.fault(|request, reply| match request.path().ends_with("kubelet.sig") {
        true => Reply { cut_after: Some(0), stall: true, ..reply },
        false => reply,
    });
    site.run("lock --timeout 0.3").fails(1, &["timed out"]);
}

#[test]
fn a_repository_that_hides_behind_404_is_entered_first() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    // The digest is known and the manifest cached, so nothing else would ask for it.
    let image = format!("registry.k8s.io/pause@{}", digest_of(&site, "pause", "3.10"));
    site.spec(&format!("kubernetes: {{to: 1.34.3}}\nimages: [{image}]\nprovenance: {{{ROOT}}}"));
    site.upstream.remove("/v2/pause/");
    site.run(BUILD).fails(1, &[&image, "404"]);
}

#[test]
fn a_lock_gives_the_same_bytes_whatever_the_source_has_since() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    let (bundle, lock) = (site.read("out.tar"), site.text(LOCK));
    site.upstream.server.take_requests();
    site.run(BUILD).succeeds();
    assert_eq!(site.upstream.server.take_requests().len(), 0);

    answer_for_signatures(&site, 404);
    site.run(&format!("{BUILD} --locked --cache cold")).succeeds();
    assert!(site.read("out.tar") == bundle);

    let warned = site.run("lock").succeeds().stderr;
    assert!(
        warned.contains(&format!("no longer has the signature of the binary {KUBELET}")),
        "{warned}"
    );
    assert_eq!(site.text(LOCK), lock);
}

#[test]
fn something_unsigned_follows_something_signed_only_when_allowed() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    let lock = site.text(LOCK);

    site.upstream.image("pause", "3.10", "moved");
    site.upstream.image("busybox", "1", "moved, and never signed");
    let refusal =
        site.run("lock").fails(1, &["image registry.k8s.io/pause:3.10", "--allow-unsigned"]);
    assert!(!refusal.stderr.contains("image registry.k8s.io/busybox"), "{}", refusal.stderr);

    site.upstream.release("1.34.4");
    site.write("sealift.yaml", site.text("sealift.yaml").replace("1.34.3", "1.34.4"));
    site.run(BUILD).fails(1, &["binary kubelet v1.34.4", "--allow-unsigned"]);
    assert_eq!(site.text(LOCK), lock);

    let warned = site.run("lock --allow-unsigned").succeeds().stderr;
    assert!(warned.contains("image registry.k8s.io/kube-proxy:v1.34.4"), "{warned}");
    site.run("lock").succeeds();
    site.run(&format!("{BUILD} --locked")).succeeds();
    assert_eq!(recorded(&site, "kubelet v1.34.4 for linux/amd64"), published());
}

#[test]
fn this_machines_kubeadm_is_not_run_unsigned_after_a_signed_lock() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    site.upstream.release("1.34.4");
    let spec = site.text("sealift.yaml").replace("1.34.3", "1.34.4");
    site.write("sealift.yaml", format!("{spec}\nplatforms: [linux/arm64]\n"));
    site.upstream.server.take_requests();
    let warned = site.run("lock --allow-unsigned").stderr;
    assert!(warned.contains("kubeadm v1.34.4 for linux/amd64 is not run"), "{warned}");
    let requests = site.upstream.server.take_requests();
    assert!(!requests.iter().any(|request| request.path().ends_with("amd64/kubeadm")));
}

#[test]
fn the_report_on_addons_checks_binaries_as_the_spec_now_demands() {
    let site = Site::new();
    build_anew(&site).succeeds();
    ask(&site, "require: {binaries: signature}");
    site.run("addons").fails(1, &["kubectl v1.34.3", "has no signature"]);
}

#[test]
fn a_signature_does_not_pass_to_a_digest_that_was_merged_in() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    let (signed, other) =
        (digest_of(&site, "pause", "3.10"), site.upstream.image("pause", "x", ""));
    site.write(LOCK, site.text(LOCK).replacen(&signed, &other, 1));
    site.run(&format!("{BUILD} --locked")).fails(2, &["pause:3.10 is not checked"]);
    site.run(BUILD).fails(1, &["pause:3.10", "--allow-unsigned"]);
}

#[test]
fn an_early_lock_serves_until_the_spec_speaks_of_provenance() {
    let (site, _) = signed_site();
    build_anew(&site).succeeds();
    site.write(LOCK, site.text(LOCK).split_once("signatures:").unwrap().0);
    ask(&site, "");
    site.upstream.server.take_requests();
    site.run(&format!("{BUILD} --locked")).succeeds();
    assert_eq!(site.upstream.server.take_requests().len(), 0);
    assert_eq!(recorded(&site, KUBELET), published());

    ask(&site, ROOT);
    site.run(&format!("{BUILD} --locked")).fails(2, &[KUBELET, "is not checked"]);
    site.run(BUILD).succeeds();
    assert_eq!(recorded(&site, KUBELET), record(STAGING, GOOGLE, false));
}

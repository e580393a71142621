//! Adding signatures, with the bundle at hand and without.

use std::fs;

use serde_json::json;

use super::{BOTH, BUILD, shell, site, site_with_openssh, stock_check};

#[test]
fn a_second_signature_is_added_once_and_first_contact_can_ask_for_both() {
    let Some(site) = site_with_openssh() else { return };
    let digest = site.run(&format!("{BUILD} --key key --output json")).json()["digest"].clone();
    site.run(BOTH).fails(3, &["1 of the 2"]);
    let built = site.read("out.tar");
    site.run("sign out.tar --key officer --trust officer.pub").fails(3, &["is not trusted"]);
    site.run("sign out.tar --key officer -o officer").fails(2, &["is an input"]);
    site.run("sign out.tar --key officer -o copy.tar").succeeds();
    assert!(site.read("out.tar") == built);

    let signed = site.run("sign out.tar --key officer --trust key.pub --output json");
    assert!(signed.stderr.contains("registry.k8s.io/kube-apiserver:v1.34.3"), "{signed:?}");
    assert_eq!(signed.json()["digest"], digest);
    assert_eq!(site.run("sign out.tar --key officer --output json").json()["written"], json!([]));
    assert!(site.read("out.tar") == site.read("copy.tar"));
    site.run(BOTH).succeeds();

    let lines = |page: &str| {
        let (_, rest) = page.split_once("<!-- first-contact -->").unwrap();
        let lines = rest.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
        format!("sudo() {{ echo \"sudo $*\"; }}{lines}")
    };
    let [one, two] =
        [include_str!("../../../../README.md"), include_str!("../../../../docs/keys.md")]
            .map(lines);
    site.write("release.pub", site.read("key.pub"));
    for (bundle, script, installs) in [
        (site.read("out.tar"), &one, true),
        (site.read("out.tar"), &two, true),
        (built, &two, false),
    ] {
        site.write("prod.sealift", bundle);
        let outcome = shell(&site, &format!("rm -rf signatures; {script}"));
        assert_eq!(outcome.stdout.contains("sudo install"), installs, "{outcome:?}");
    }
}

#[test]
fn a_damaged_bundle_is_not_signed_and_a_cut_leaves_the_bundle_as_it_was() {
    let site = site();
    site.run(&format!("{BUILD} --key key")).succeeds();
    let built = site.read("out.tar");
    // The limit on a file's size kills it in the middle of writing.
    let cut = shell(&site, "ulimit -c 0; ulimit -f 8; exec sealift sign out.tar --key officer");
    assert!(cut.code.is_none() && site.path(".out.tar.sealift-0").exists(), "{cut:?}");
    assert!(site.read("out.tar") == built);
    site.run("sign out.tar --key officer").succeeds();
    site.run(BOTH).succeeds();
    assert!(!site.path(".out.tar.sealift-0").exists());

    let mut damaged = built;
    let installer = damaged.windows(4).position(|start| start == b"\x7fELF").unwrap();
    damaged[installer] ^= 1;
    site.write("out.tar", &damaged);
    site.run("sign out.tar --key officer").fails(3, &["sealift-node is damaged"]);
    assert!(site.read("out.tar") == damaged);
    site.run("sign sealift.yaml --key officer").fails(2, &["is not a bundle, a manifest or"]);
}

#[test]
fn only_the_manifest_travels_to_the_key() {
    let site = site();
    site.run(&format!("{BUILD} --key key")).succeeds();
    site.run("sign out.tar --key officer -o direct.tar").succeeds();
    site.run("sign out.tar --export away").succeeds();
    assert_eq!(fs::read_dir(site.path("away")).unwrap().count(), 1);
    let mailed = |text: String| format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    site.write("away/manifest.json", mailed(site.text("away/manifest.json")));

    let signed = site.run("sign away/manifest.json --key officer --output json");
    assert!(signed.stderr.contains("prod 2026.12.1"), "{signed:?}");
    site.write("back.sig", mailed(site.text(signed.json()["written"][0].as_str().unwrap())));
    site.run("sign out.tar --attach back.sig").succeeds();
    assert!(site.read("out.tar") == site.read("direct.tar"));

    site.spec("kubernetes: {to: 1.34.3}\nexpires: 2999-01-01");
    site.run(&format!("{BUILD} --key key")).succeeds();
    site.run("sign out.tar --attach back.sig")
        .fails(3, &["back.sig: the signature does not match"]);
}

#[test]
fn plain_ssh_keygen_can_make_every_signature() {
    let Some(site) = site_with_openssh() else { return };
    site.run(&format!("{BUILD} --key key")).succeeds();
    let direct = site.read("out.tar");
    site.run(&format!("{BUILD} --unsigned")).succeeds();
    site.run("verify out.tar --trust key.pub").fails(3, &["it has no signature"]);
    site.run("sign out.tar --export a").succeeds();
    shell(&site, "ssh-keygen -Y sign -n sealift -f key a/manifest.json a/SHA256SUMS").succeeds();
    for half in ["manifest.json", "SHA256SUMS"] {
        site.run(&format!("sign out.tar --attach a/{half}.sig")).fails(2, &["must sign both"]);
    }
    shell(&site, "sealift sign out.tar --attach a/*.sig").succeeds();
    assert!(site.read("out.tar") == direct);

    let sign = "rm officer officer.pub; ssh-keygen -q -t ecdsa -N '' -f officer
                ssh-keygen -Y sign -n file -f officer <a/manifest.json >file.sig
                ssh-keygen -Y sign -n sealift -O hashalg=sha256 -f officer <a/manifest.json >right.sig";
    shell(&site, sign).succeeds();
    site.run("sign out.tar --attach file.sig").fails(3, &["the namespace \"file\"", "-n sealift"]);
    site.run("sign out.tar --attach right.sig").succeeds();
    site.run(BOTH).succeeds();
    shell(&site, &stock_check("officer")).succeeds();
}

//! `rotate`, and the spec's `rotations`, `clusters` and `expires`.

use serde_json::json;

use super::{BUILD, shell, site, site_with_openssh};
use crate::support::sha256;

#[test]
fn a_rotation_is_signed_by_old_and_new_keys_and_travels_with_the_bundle() {
    let Some(site) = site_with_openssh() else { return };
    site.run("keygen next").succeeds();
    site.spec("kubernetes: {to: 1.34.3}\nrotations: keys.json");
    let change = "rotate keys.json --revoke key.pub --add next.pub --add officer.pub";
    site.run(change).fails(2, &["keys.json does not exist", "--from"]);
    site.run(&format!("{change} --from key.pub --quorum 3")).fails(2, &["3 cannot be had with 2"]);
    let made = site.run(&format!("{change} --from key.pub --quorum 2")).succeeds();
    assert!(
        made.stderr.contains("Revoked     SHA256:") && made.stdout.contains("2 more of the new")
    );

    site.run("sign keys.json --key next").succeeds();
    site.run("sign keys.json --export away").succeeds();
    shell(&site, "ssh-keygen -Y sign -n sealift-rotation -f officer away/rotation.json").succeeds();
    site.run("sign keys.json --attach away/rotation.json.sig").succeeds();
    site.run(&format!("{BUILD} --key next"))
        .fails(2, &["must be signed by 1 more of the old keys"]);
    site.run("rotate keys.json --quorum 1").fails(2, &["1 more of the old keys"]);
    assert_eq!(site.run("sign keys.json --key key --output json").json()["lacking"], json!([]));

    site.run(&format!("{BUILD} --key key")).fails(2, &["is revoked by the bundle's own rotations"]);
    site.run("rotate keys.json --add key.pub").fails(2, &["can never be trusted again"]);
    let built = site.run(&format!("{BUILD} --key next")).succeeds();
    assert!(built.stderr.contains("must still be signed by 1 more"), "{built:?}");
    let clean = site.read("out.tar");
    site.write("keys.json", site.text("keys.json").replace('\n', "\r\n"));
    site.run(&format!("{BUILD} --key next")).succeeds();
    assert!(site.read("out.tar") == clean);

    site.run("verify out.tar --trust key.pub").fails(3, &["1 of the 2", "brings key rotation 1"]);
    site.run("sign out.tar --key officer").succeeds();
    site.run("verify out.tar --trust key.pub").succeeds();
}

#[test]
fn clusters_and_expiry_reach_the_manifest_and_what_nodes_will_refuse_is_said() {
    let (site, id) = (site(), sha256(b"a CA"));
    site.spec(&format!("kubernetes: {{to: 1.34.3}}\nexpires: 2001-02-03\nclusters:\n  east: {id}"));
    site.write("sealift.yaml", site.text("sealift.yaml").replace("2026.12.1", "latest"));
    let built = site.run(&format!("{BUILD} --key key")).succeeds();
    assert!(
        built.stderr.contains("expired at 2001") && built.stderr.contains("latest has no order")
    );
    let summary = site.inspect();
    assert_eq!(summary["expires"], "2001-02-03T23:59:59Z");
    assert_eq!(summary["clusters"], json!({"east": id}));

    for (line, message) in [
        ("expires: 30d", "is not a day like"),
        ("clusters: {}", "must name at least one"),
        ("clusters: {east: kubernetes}", "is not a digest"),
        (&format!("clusters: {{'<b>': '{id}'}}"), "the cluster name"),
    ] {
        site.spec(&format!("kubernetes: {{to: 1.34.3}}\n{line}"));
        site.run(&format!("{BUILD} --key key")).fails(2, &["line 6", message]);
    }
}

//! Each link from the pinned key to a package, broken in turn.

use pgp::packet::SignatureType;
use sealift_manifests::packages::Format;

use super::publisher::{FLAT, FORMATS, Layout, Publisher};
use super::recipe::Recipe;
use super::signer::Signer;
use crate::support::server::Reply;

fn flip_last(bytes: &mut Vec<u8>) {
    let last = bytes.pop().unwrap();
    bytes.push(!last);
}

/// Another digest in the first line that has one.
fn change_a_digest(bytes: &mut Vec<u8>) {
    let at = bytes.windows(64).position(|run| run.iter().all(u8::is_ascii_hexdigit)).unwrap();
    bytes.splice(at..at + 64, [b'0'; 64]);
}

#[test]
fn a_changed_package_or_index_is_named() {
    let Some(publisher) = Publisher::new() else { return };
    for (format, index) in [(Format::Deb, "Packages.gz"), (Format::Rpm, "primary.xml.gz")] {
        publisher.simple(format, "");
        publisher.tamper("pool/lib", flip_last);
        publisher.build_anew().fails(1, &["the package lib 2.1-1", "wrong checksum"]);
        publisher.tamper(index, flip_last);
        publisher
            .build_anew()
            .fails(1, &[index, "wrong checksum", "not the one that the repository lists"]);
        assert!(
            !publisher.site.path("sealift.lock").exists()
                && !publisher.site.path("out.tar").exists()
        );
    }
}

#[test]
fn a_signed_list_that_changed_is_named() {
    let Some(mut publisher) = Publisher::new() else { return };
    for (format, detached, list) in [
        (Format::Deb, false, "/InRelease"),
        (Format::Deb, true, "/Release"),
        (Format::Rpm, true, "/repomd.xml"),
    ] {
        publisher.layout.detached = detached;
        publisher.simple(format, "");
        publisher.site.upstream.fault(move |request, mut reply| {
            if request.path().ends_with(list) {
                change_a_digest(&mut reply.body);
            }
            reply
        });
        publisher
            .build_anew()
            .fails(1, &[list, "does not match it", "changed after it was signed"]);
    }
}

#[test]
fn text_outside_the_signature_is_not_believed() {
    let Some(publisher) = Publisher::new() else { return };
    publisher.simple(Format::Deb, "");
    publisher.tamper("InRelease", |bytes| drop(bytes.splice(..0, *b"Suite: other\n\n")));
    publisher.build_anew().fails(1, &["InRelease", "nothing before or after"]);
    publisher.tamper("InRelease", |bytes| bytes.extend(b"\nSuite: other\n"));
    publisher.build_anew().fails(1, &["InRelease", "nothing before or after"]);
}

#[test]
fn a_wrong_key_or_no_signature_is_named() {
    let Some(publisher) = Publisher::new() else { return };
    let (other, own) = (Signer::new(), &publisher.signer.fingerprint);
    publisher.site.write("other.asc", other.public());
    for (format, signature) in
        [(Format::Deb, "InRelease"), (Format::Rpm, "repodata/repomd.xml.asc")]
    {
        publisher.simple(format, "key: other.asc");
        let cause = format!("signed by the key {own}, and not by the pinned {}", other.fingerprint);
        publisher.build_anew().fails(1, &[&cause]);

        // The repository's own copy of its key proves nothing.
        publisher.ask_for(format, "tool", &format!("key: {{fingerprint: {}}}", other.fingerprint));
        publisher.build_anew().fails(1, &[&format!("holds the key {own}, and not the pinned")]);

        publisher.ask_for(format, "tool", "");
        publisher.site.upstream.remove(&format!("/repo/{signature}"));
        publisher.build_anew().fails(1, &["is not signed"]);
    }
}

#[test]
fn a_key_comes_from_a_file_of_any_form_or_from_an_address() {
    let Some(publisher) = Publisher::new() else { return };
    let (site, signer) = (&publisher.site, &publisher.signer);
    let (armored, pin) = (signer.public(), &signer.fingerprint);
    site.write("binary.gpg", signer.filter("--dearmor", armored.as_bytes()));
    site.write(
        "windows.asc",
        format!("\u{feff}{}", armored.replace(' ', "\u{a0}").replace('\n', "\r\n  ")),
    );
    site.write("several.asc", format!("Old:\n{}\nNew:\n{armored}", Signer::new().public()));
    site.upstream.put("/elsewhere/key", Reply::new(200, armored));
    publisher.simple(Format::Deb, "");
    for key in [
        "binary.gpg".to_owned(),
        "windows.asc".to_owned(),
        "several.asc".to_owned(),
        format!("{{path: several.asc, fingerprint: {}}}", pin.to_lowercase()),
        format!("{{url: '{}', fingerprint: {pin}}}", publisher.url("/elsewhere/key")),
        format!("{{fingerprint: {pin}}}"),
        format!("'{pin}'"),
    ] {
        publisher.ask_for(Format::Deb, "tool", &format!("key: {key}"));
        site.run("lock").succeeds();
    }
    publisher.ask_for(Format::Deb, "tool", "key: key.pub");
    site.run("lock").fails(2, &["key.pub", "no OpenPGP public key"]);
}

/// Has the publisher sign from now on with a key whose life was extended, and gives its old copy.
fn extended(publisher: &mut Publisher, subkeys: &str) -> String {
    let old = publisher.signer.public();
    publisher.signer.options = vec!["--faked-system-time", "20200102T000000!"];
    let pin = &publisher.signer.fingerprint;
    publisher.signer.gpg(format!("--quick-set-expire {pin} never {subkeys}").trim());
    publisher.signer.options.clear();
    old
}

#[test]
fn an_expired_key_counts_for_what_it_signed_in_time_and_again_once_it_is_extended() {
    let Some(mut publisher) = Publisher::new() else { return };
    publisher.signs_with(Signer::of_2020("ed25519 sign 30d"));
    for format in FORMATS {
        publisher.simple(format, "");
        publisher.build_anew().succeeds();
    }
    let (expired, pin) = (extended(&mut publisher, ""), publisher.signer.fingerprint.clone());
    for format in FORMATS {
        publisher.simple(format, "");
        publisher.site.write("repo.asc", &expired);
        publisher.build_anew().fails(1, &[&format!("the key {pin} expired on 2020-01-31")]);
    }
    publisher.site.write("repo.asc", expired + &publisher.signer.public());
    publisher.build_anew().succeeds();
}

#[test]
fn a_subkey_signs_until_it_expires_and_a_revoked_key_never() {
    let Some(mut publisher) = Publisher::new() else { return };
    let signer = Signer::of_2020("ed25519 cert never");
    signer.gpg(&format!("--quick-add-key {} ed25519 sign 30d", signer.fingerprint));
    publisher.signs_with(signer);
    publisher.simple(Format::Deb, "");
    publisher.build_anew().succeeds();

    let expired = extended(&mut publisher, "*");
    publisher.simple(Format::Deb, "");
    publisher.site.write("repo.asc", expired);
    publisher.build_anew().fails(1, &["the subkey", "expired on 2020-01-31"]);
    let before = publisher.signer.public();
    publisher.site.write("repo.asc", &before);
    publisher.build_anew().succeeds();

    publisher.signer.revoke();
    publisher.site.write("repo.asc", before + &publisher.signer.public());
    publisher.build_anew().fails(1, &["is revoked"]);
}

#[test]
fn a_signature_that_is_weak_or_has_expired_is_refused() {
    let Some(mut publisher) = Publisher::new() else { return };
    publisher.signs_with(Signer::of_2020("rsa2048 sign never"));
    for (option, cause) in [
        (["--default-sig-expire", "1d"], "expired on 2020-01-02"),
        (["--digest-algo", "SHA1"], "can be forged"),
    ] {
        publisher.signer.options.extend(option);
        publisher.simple(Format::Deb, "");
        publisher.build_anew().fails(1, &["its signature by the key", cause]);
    }
}

#[test]
fn signatures_of_version_3_are_checked() {
    let Some(mut publisher) = Publisher::new() else { return };
    // Like that of a minor that has ended, this key has expired since.
    publisher.signs_with(Signer::of_2020("rsa2048 sign 30d"));
    let (upstream, signer) = (&publisher.site.upstream, &publisher.signer);

    publisher.simple(Format::Rpm, "");
    let signature =
        signer.version_3(SignatureType::Binary, &upstream.get("/repo/repodata/repomd.xml"));
    upstream.put("/repo/repodata/repomd.xml.asc", Reply::new(200, signature));
    publisher.build_anew().succeeds();

    publisher.simple(Format::Deb, "");
    let release = String::from_utf8(upstream.get("/repo/Release")).unwrap();
    let signature =
        signer.version_3(SignatureType::Text, release.trim_end().replace('\n', "\r\n").as_bytes());
    let message =
        format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{release}{signature}");
    assert_eq!(signer.filter("--decrypt", message.as_bytes()), release.as_bytes());
    upstream.put("/repo/InRelease", Reply::new(200, message));
    publisher.build_anew().succeeds();
    publisher.tamper("InRelease", change_a_digest);
    publisher.build_anew().fails(1, &["does not match it"]);
}

#[test]
fn an_expired_index_or_that_of_another_suite_is_named() {
    let Some(mut publisher) = Publisher::new() else { return };
    let fields = "Valid-Until: Sat, 01 Feb 2020 10:00:00 UTC\n";
    publisher.layout = Layout { suite: Some("stable"), fields, ..FLAT };
    publisher.simple(Format::Deb, "");
    publisher.build_anew().fails(1, &["InRelease", "the index expired on 2020-02-01T10:00:00Z"]);

    publisher.layout.fields = "Valid-Until: Fri, 01 Jan 2100 00:00:00 UTC\n";
    publisher.simple(Format::Deb, "");
    publisher.build_anew().succeeds();

    let upstream = &publisher.site.upstream;
    upstream.put(
        "/repo/dists/next/InRelease",
        Reply::new(200, upstream.get("/repo/dists/stable/InRelease")),
    );
    publisher.ask_for(Format::Deb, "tool", "");
    publisher
        .site
        .write("sealift.yaml", publisher.site.text("sealift.yaml").replace("stable", "next"));
    publisher.build_anew().fails(1, &["it is for stable, and not for the suite next"]);
}

#[test]
fn where_only_packages_are_signed_each_one_is_checked() {
    let Some(mut publisher) = Publisher::new() else { return };
    publisher.simple(Format::Rpm, "signed: packages");
    publisher.build_anew().fails(1, &[".rpm", "it is not signed"]);

    publisher.signs_with(Signer::of_2020("rsa2048 sign never"));
    publisher.layout.signs_packages = true;
    publisher.simple(Format::Rpm, "");
    publisher.build_anew().fails(1, &["there is no repomd.xml.asc", "signed: packages"]);
    publisher.ask_for(Format::Rpm, "tool", "signed: packages");
    publisher.build_anew().succeeds();
    assert_eq!(publisher.carried(), "lib 2.1-1, tool 1.0-1");
    publisher.assert_key_is_recorded();

    // Whoever can write to such a repository can also make its index agree.
    let signed = publisher.site.upstream.get("/repo/pool/lib_2.1-1.rpm");
    let mut payload = signed.clone();
    flip_last(&mut payload);
    publisher.layout.signs_packages = false;
    publisher.publish(Format::Rpm, "/repo", &[Recipe::ready("lib 2.1-1", payload)]);
    publisher.ask_for(Format::Rpm, "lib", "signed: packages");
    publisher.build_anew().fails(1, &["lib_2.1-1.rpm", "its payload changed after it was signed"]);

    publisher.publish(Format::Rpm, "/repo", &[Recipe::ready("lib 2.1-1", signed)]);
    publisher.site.write("repo.asc", Signer::new().public());
    publisher.build_anew().fails(1, &["lib_2.1-1.rpm", "not by the pinned"]);
}

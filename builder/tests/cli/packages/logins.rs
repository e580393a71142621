//! Repositories behind a password or a client certificate.

use rcgen::{CertificateParams, KeyPair};
use sealift_manifests::packages::Format;

use super::publisher::{FORMATS, Publisher};
use crate::access::{PASSWORD, assert_no_secret, authority, demand_basic, site_with_tls};
use crate::support::server::{Reply, Server};
use crate::support::{BUILD, Outcome};

const LOGIN: &str = "login: {user: me, passwordEnv: SECRET}";

#[test]
fn a_password_is_used_and_reaches_no_log_lock_or_bundle() {
    let Some(publisher) = Publisher::new() else { return };
    let site = &publisher.site;
    demand_basic(site, "/repo/");
    let build = |password: &str| Outcome::of(site.command(BUILD).env("SECRET", password));
    for format in FORMATS {
        publisher.simple(format, LOGIN);
        publisher.build_anew().fails(2, &["`login.passwordEnv`", "not set"]);
        build("wrong").fails(1, &["401", "login under `packages`"]);
        assert_no_secret(site, &build(&format!("{PASSWORD}\n")).succeeds());
        site.run(&format!("{BUILD} --locked")).succeeds();

        publisher.forget();
        let spec = site.text("sealift.yaml").replace(LOGIN, "");
        site.write(
            "sealift.yaml",
            spec.replace("url: 'http://", &format!("url: 'http://me:{PASSWORD}@")),
        );
        assert_no_secret(site, &site.run(BUILD).succeeds());
        publisher.ask_for(format, "tool", &format!("login: {{user: me, password: {PASSWORD}}}"));
        assert_no_secret(site, &site.run(BUILD).fails(2, &["passwordEnv"]));
    }
}

#[test]
fn the_host_of_a_key_does_not_get_the_password() {
    let Some(publisher) = Publisher::new() else { return };
    let key = publisher.signer.public();
    let other = Server::start(None, move |_| Reply::new(200, key.clone()));
    let pin = &publisher.signer.fingerprint;
    publisher.simple(
        Format::Deb,
        &format!("{LOGIN}, key: {{url: '{}/key', fingerprint: {pin}}}", other.url),
    );
    demand_basic(&publisher.site, "/repo/");
    Outcome::of(publisher.site.command("lock").env("SECRET", PASSWORD)).succeeds();
    let [request] = &other.take_requests()[..] else { panic!("the key is fetched once") };
    assert_eq!(request.header("authorization"), None);
}

#[test]
fn a_client_certificate_is_shown() {
    let (clients, key) = (authority(), KeyPair::generate().unwrap());
    let Some(mut publisher) = Publisher::at(site_with_tls(Some(&clients))) else { return };
    let certificate = CertificateParams::default().signed_by(&key, &clients).unwrap().pem();
    let stranger = CertificateParams::default().self_signed(&key).unwrap().pem();
    publisher.simple(Format::Rpm, "");

    // Only the repository asks for one.
    let guarded = std::mem::replace(&mut publisher.site, crate::support::Site::new());
    let site = &publisher.site;
    let entitlement = "-----BEGIN ENTITLEMENT DATA-----\nAAAA\n-----END ENTITLEMENT DATA-----\n";
    site.write("ca.pem", guarded.read("ca.pem"));
    site.write("repo.asc", guarded.read("repo.asc"));
    site.write("own.pem", format!("{certificate}{entitlement}"));
    site.write("own-key.pem", key.serialize_pem());
    site.write("both.pem", certificate + &key.serialize_pem());
    site.write("stranger.pem", stranger + &key.serialize_pem());
    let build = |login: &str| {
        publisher.forget();
        publisher.ask_for(Format::Rpm, "tool", &format!("login: {{{login}}}"));
        let url = format!("{}/repo", guarded.upstream.server.url);
        site.write(
            "sealift.yaml",
            site.text("sealift.yaml").replace(&publisher.url("/repo"), &url),
        );
        site.run(&format!("{BUILD} --ca-file ca.pem"))
    };
    build("").fails(1, &["wants a client certificate", "login.certificate"]);
    build("certificate: stranger.pem").fails(1, &["wants a client certificate"]);
    build("certificate: own.pem").fails(2, &["own.pem", "login.privateKey"]);
    build("certificate: own.pem, privateKey: own-key.pem").succeeds();
    build("certificate: both.pem").succeeds();
    assert_eq!(publisher.carried(), "lib 2.1-1, tool 1.0-1");
}

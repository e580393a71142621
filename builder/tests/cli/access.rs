//! Passwords, proxies and private CAs.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use serde_json::json;

use crate::support::server::{Reply, Server};
use crate::support::upstream::Upstream;
use crate::support::{BUILD, Outcome, Site};

pub const PASSWORD: &str = "hunter2";
/// `me:hunter2` in base64.
pub const LOGIN: &str = "bWU6aHVudGVyMg==";
const TOKEN: &str = "t0ken-of-the-day";

pub fn demand_basic(site: &Site, under: &'static str) {
    site.upstream.fault(move |request, reply| {
        let allowed = !request.path().starts_with(under)
            || request.header("authorization") == Some(&format!("Basic {LOGIN}"));
        if allowed {
            reply
        } else {
            Reply::new(401, "").header("WWW-Authenticate", r#"Basic realm="test""#)
        }
    });
}

/// Tokens go to those who log in, or to anybody if `public`, and each is good for one repository.
fn demand_bearer(site: &Site, public: bool) {
    let challenge = format!(r#"Bearer realm="{}/token",service="test""#, site.upstream.server.url);
    site.upstream.fault(move |request, reply| {
        let given = request.header("authorization").unwrap_or_default();
        let repository = given.strip_prefix(&format!("Bearer {TOKEN}:"));
        match request.path() {
            "/token" if public || given == format!("Basic {LOGIN}") => {
                let repository = request.target.split("%3A").nth(1).unwrap().replace("%2F", "/");
                Reply::new(200, json!({"token": format!("{TOKEN}:{repository}")}).to_string())
            }
            "/token" => Reply::new(401, format!("refused: {given}")),
            path if path.starts_with("/release") => reply,
            path if repository
                .is_some_and(|repository| path.starts_with(&format!("/v2/{repository}/"))) =>
            {
                reply
            }
            _ => Reply::new(401, "").header("WWW-Authenticate", &challenge),
        }
    });
}

fn docker_login(site: &Site, folder: &str, login: &str) {
    site.write(
        &format!("{folder}/config.json"),
        json!({"auths": {&site.upstream.server.host: {"auth": login}}}).to_string(),
    );
}

#[track_caller]
pub fn assert_no_secret(site: &Site, outcome: &Outcome) {
    let file =
        |name| String::from_utf8_lossy(&fs::read(site.path(name)).unwrap_or_default()).into_owned();
    let everything = [file("sealift.lock"), file("out.tar"), format!("{outcome:?}")].concat();
    for secret in [PASSWORD, LOGIN, TOKEN] {
        assert!(!everything.contains(secret), "{secret} got out: {outcome:?}");
    }
}

#[test]
fn docker_login_serves_basic_and_bearer_authentication() {
    for bearer in [false, true] {
        let site = Site::new();
        if bearer {
            demand_bearer(&site, false)
        } else {
            demand_basic(&site, "/v2")
        }
        let advice = format!("docker login {}", site.upstream.server.host);
        site.run(BUILD).fails(1, &["401", "no credentials", &advice]);

        docker_login(&site, ".docker", "bWU6d3Jvbmc=");
        let outcome =
            site.run(BUILD).fails(1, &["401", "does not accept the credentials", &advice]);
        assert!(!outcome.stderr.contains("bWU6d3Jvbmc="));

        docker_login(&site, "elsewhere", LOGIN);
        assert_no_secret(
            &site,
            &Outcome::of(site.command(BUILD).env("DOCKER_CONFIG", "elsewhere")).succeeds(),
        );
    }
}

#[test]
fn a_credential_helper_is_asked_once_and_its_output_is_never_shown() {
    let site = Site::new();
    demand_bearer(&site, false);
    let host = &site.upstream.server.host;
    site.write(".docker/config.json", json!({"credHelpers": {host: "test"}}).to_string());
    let answer = json!({"Username": "me", "Secret": PASSWORD});
    site.write(
        "bin/docker-credential-test",
        format!("#!/bin/sh\nread host\necho $host >> asked\necho '{answer}'\nexit $STATUS\n"),
    );
    fs::set_permissions(site.path("bin/docker-credential-test"), Permissions::from_mode(0o755))
        .unwrap();
    let build = |status| {
        Outcome::of(site.command(BUILD).env("PATH", site.path("bin")).env("STATUS", status))
    };

    assert_no_secret(&site, &build("1").fails(1, &["docker-credential-test gave none"]));
    assert_no_secret(&site, &build("0").succeeds());
    assert_eq!(site.text("asked"), format!("{host}\n{host}\n"));
}

#[test]
fn a_public_image_gets_its_token_without_a_login_even_if_only_a_layer_is_missing() {
    let site = Site::new();
    demand_bearer(&site, true);
    site.run("lock").succeeds();
    site.upstream.server.take_requests();
    site.run(BUILD).succeeds();
    let requests = site.upstream.server.take_requests();
    assert!(requests.iter().any(|request| request.path() == "/token"));
    assert!(requests.iter().all(|request| !request.path().contains("/manifests/")));
}

#[test]
fn a_password_in_an_address_is_used_and_reaches_no_log_lock_or_bundle() {
    let site = Site::new();
    demand_basic(&site, "/");
    let url = format!("http://m%65:{PASSWORD}@{}", site.upstream.server.host);
    site.spec_with_sources("kubernetes: {to: 1.34.3}", &format!("{url}/release"), &url);
    assert_no_secret(&site, &site.run(BUILD).succeeds());
    for body in
        ["kubernetes: {to: 1.34.9}", "kubernetes: {to: 1.34.3}\nimages: [registry.k8s.io/absent]"]
    {
        site.spec_with_sources(body, &format!("{url}/release"), &url);
        assert_no_secret(&site, &site.run(BUILD).fails(1, &["404"]));
    }
}

#[test]
fn a_redirect_is_followed_without_the_credentials() {
    let (site, storage) = (Site::new(), Upstream::start(None));
    let elsewhere = storage.server.url.clone();
    site.upstream.fault(move |request, _| match request.header("authorization") {
        Some(_) => Reply::new(307, "").header("Location", format!("{elsewhere}{}", request.path())),
        None => Reply::new(401, "").header("WWW-Authenticate", r#"Basic realm="test""#),
    });
    let url = format!("http://me:{PASSWORD}@{}", site.upstream.server.host);
    site.spec_with_sources("kubernetes: {to: 1.34.3}", &format!("{url}/release"), &url);
    site.run(BUILD).succeeds();
    let requests = storage.server.take_requests();
    assert!(requests.iter().any(|request| request.path().contains("/blobs/")));
    assert!(requests.iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn every_plain_request_goes_through_the_proxy() {
    let site = Site::new();
    let direct = Server::start(None, |_| Reply::new(403, ""));
    site.spec_with_sources(
        "kubernetes: {to: 1.34}",
        &format!("{}/release", direct.url),
        &direct.url,
    );
    let proxy = format!("http://me:{PASSWORD}@{}", site.upstream.server.host);
    assert_no_secret(
        &site,
        &Outcome::of(site.command(BUILD).env_remove("NO_PROXY").env("HTTP_PROXY", proxy))
            .succeeds(),
    );
    assert!(direct.take_requests().is_empty());
    for request in site.upstream.server.take_requests() {
        assert!(request.target.starts_with(&direct.url));
        assert_eq!(request.header("proxy-authorization"), Some(&*format!("Basic {LOGIN}")));
    }
}

pub fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "a private CA");
    CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap()
}

/// A site whose upstream speaks TLS, certified by the CA in `ca.pem`. With `clients`, it wants to
/// see a certificate from them.
pub fn site_with_tls(clients: Option<&CertifiedIssuer<KeyPair>>) -> Site {
    let authority = authority();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    #[allow(deprecated, reason = "ring is the provider that sealift itself uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(clients.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier);
    let config = config
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
    let site = Site::with(Upstream::start(Some(Arc::new(config.unwrap()))));
    site.write("ca.pem", authority.pem());
    site
}

#[test]
fn a_private_ca_is_trusted_only_when_it_is_named() {
    let site = site_with_tls(None);
    site.run(BUILD).fails(1, &["certificate", "--ca-file"]);
    site.run(&format!("{BUILD} --ca-file key.pub")).fails(2, &["key.pub: it holds no certificate"]);
    site.run(&format!("{BUILD} --ca-file ca.pem")).succeeds();
}

#[cfg(target_os = "linux")]
#[test]
fn ssl_cert_file_replaces_the_cas_of_the_system() {
    let site = site_with_tls(None);
    let build = |file, extra| {
        Outcome::of(site.command(&format!("{BUILD}{extra}")).env("SSL_CERT_FILE", file))
    };
    build("absent.pem", "").fails(1, &["TLS cannot be set up", "ca-certificates"]);
    build("absent.pem", " --ca-file ca.pem").fails(1, &["TLS cannot be set up", "SSL_CERT_FILE"]);
    build("ca.pem", "").succeeds();
}

#[test]
fn every_tls_connection_is_tunnelled_through_the_proxy() {
    let site = site_with_tls(None);
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let tunnels = Arc::new(AtomicUsize::new(0));
    let (upstream, count) = (site.upstream.server.host.clone(), tunnels.clone());
    thread::spawn(move || {
        for mut client in proxy.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            assert_eq!(head[0], format!("CONNECT {upstream} HTTP/1.1"));
            count.fetch_add(1, Ordering::Relaxed);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&upstream).unwrap();
            for (mut from, mut to) in
                [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
            {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    Outcome::of(
        site.command(&format!("{BUILD} --ca-file ca.pem"))
            .env_remove("NO_PROXY")
            .env("HTTPS_PROXY", url),
    )
    .succeeds();
    assert_eq!(tunnels.load(Ordering::Relaxed), site.upstream.server.take_requests().len());
}

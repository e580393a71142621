//! Where a key can be.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use super::{BUILD, shell, site, site_with_openssh, stock_check};
use crate::programs;
use crate::support::{Outcome, SEALIFT};

const LOCK: &str = "ssh-keygen -q -p -a 1 -N 'open sesame' -f officer";

#[test]
fn a_passphrase_comes_from_a_variable_or_a_file_and_is_never_shown() {
    let Some(site) = site_with_openssh() else { return };
    site.run(&format!("{BUILD} --key officer")).succeeds();
    let plain = site.read("out.tar");
    shell(&site, LOCK).succeeds();
    site.write("saved", "\u{feff}open sesame\r\n\r\n");
    for (variable, flag) in [("open sesame\n", ""), ("", " --passphrase-file saved")] {
        let mut build = site.command(&format!("{BUILD} --key officer{flag}"));
        let outcome = Outcome::of(build.env("SEALIFT_PASSPHRASE", variable)).succeeds();
        assert!(site.read("out.tar") == plain && !format!("{outcome:?}").contains("sesame"));
    }
    let wrong = shell(&site, "SEALIFT_PASSPHRASE=barley sealift sign out.tar --key officer");
    assert!(!wrong.fails(2, &["officer: the passphrase is wrong"]).stderr.contains("barley"));
    shell(&site, "setsid -w sealift sign out.tar --key officer")
        .fails(2, &["no terminal to ask on"]);
}

#[test]
fn at_a_terminal_the_signer_sees_the_bundle_and_is_asked() {
    let Some(site) = site_with_openssh().filter(|_| programs::has("script")) else { return };
    site.run(&format!("{BUILD} --key key")).succeeds();
    shell(&site, LOCK).succeeds();
    for (reply, code) in [("\n", 4), ("y\n", 0)] {
        let mut script = site.command_of(Path::new("script"), "-qe /dev/null -c");
        script.arg(format!("'{SEALIFT}' sign out.tar --key officer"));
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut keyboard, mut screen) =
            (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let mut seen = Vec::new();
        for (prompt, typed) in [("Passphrase for officer: ", "open sesame\n"), ("[y/N] ", reply)] {
            while !seen.ends_with(prompt.as_bytes()) {
                let mut byte = [0];
                screen.read_exact(&mut byte).unwrap();
                seen.extend(byte);
            }
            keyboard.write_all(typed.as_bytes()).unwrap();
        }
        assert!(String::from_utf8_lossy(&seen).contains("prod 2026.12.1"));
        assert_eq!(child.wait().unwrap().code(), Some(code));
        assert_eq!(site.run(super::BOTH).code, Some(if code == 0 { 0 } else { 3 }));
    }
}

#[test]
fn a_key_comes_from_a_variable_and_is_never_shown() {
    let site = site();
    site.run(&format!("{BUILD} --key key")).succeeds();
    let (from_file, secret) = (site.read("out.tar"), site.text("key"));
    // Without a lock, the build runs kubeadm.
    std::fs::remove_file(site.path("sealift.lock")).unwrap();
    let mut build = site.command(&format!("{BUILD} --key-env RELEASE"));
    build.env("SEALIFT_PASSPHRASE", "unused");
    Outcome::of(build.env("RELEASE", secret.trim().replace('\n', "\r\n"))).succeeds();
    assert!(site.read("out.tar") == from_file);

    site.run("sign out.tar --key-env RELEASE").fails(2, &["RELEASE is not set"]);
    for flag in ["--key", "--key-env"] {
        let slip = Outcome::of(site.command(&format!("{BUILD} {flag}")).arg(&secret));
        assert!(!slip.fails(2, &["not the key itself"]).stderr.contains("PRIVATE"));
    }
    let line = secret.lines().nth(2).unwrap();
    for start in [
        "verify out.tar --trust ",
        "verify out.tar --trust=",
        "sign out.tar --key-agent=",
        "lock -f=",
    ] {
        let (words, last) = start.rsplit_once(' ').unwrap();
        let slip = Outcome::of(site.command(words).arg(format!("{last}{secret}")));
        assert!(slip.code == Some(2) && !slip.stderr.contains(line), "{slip:?}");
    }
    assert!(!site.run("lock -f key").fails(2, &["key: line"]).stderr.contains(line));
    for flags in ["", " --key key --key-env RELEASE", " --key key --unsigned"] {
        assert_eq!(site.run(&format!("{BUILD}{flags}")).code, Some(2));
    }
}

#[test]
fn the_signing_key_does_not_travel_as_a_file() {
    let site = site();
    site.run("keygen other").succeeds();
    site.write("copy", site.text("key").replace('\n', "\r\n"));
    let build = |name: &str| {
        site.spec(&format!(
            "kubernetes: {{to: 1.34.3}}\nfiles: [{{path: {name}, destination: /etc/a}}]"
        ));
        site.run(&format!("{BUILD} --key key"))
    };
    build("copy").fails(2, &["/etc/a is the signing key"]);
    assert!(!site.path("out.tar").exists());
    build("key.pub").succeeds();
    build("other").fails(2, &["/etc/a is a signing key"]);
    site.run(&format!("{BUILD} --unsigned")).fails(2, &["/etc/a is a signing key"]);
    site.write("deploy", sealift_signing::SigningKey::from_seed([7; 32], "deploy").to_openssh());
    build("deploy").succeeds();
}

#[test]
fn an_agent_signs_with_keys_whose_files_are_gone() {
    let Some(site) = site_with_openssh() else { return };
    site.run(&format!("{BUILD} --key-agent key.pub")).fails(2, &["SSH_AUTH_SOCK is not set"]);
    shell(&site, "rm officer officer.pub; ssh-keygen -q -t ecdsa -N '' -f officer").succeeds();
    // This agent lives as long as its command.
    let with_agent = |script: &str| shell(&site, &format!("ssh-agent sh -ec '{script}'"));
    with_agent("ssh-add -q key; sealift build -o out.tar --key-agent officer.pub")
        .fails(2, &["ssh-agent does not hold the key"]);
    with_agent(&format!(
        "ssh-add -q key officer; rm key officer
         sealift {BUILD} --key-agent key.pub; sealift sign out.tar --key-agent officer.pub"
    ))
    .succeeds();
    site.run(super::BOTH).succeeds();
    ["key", "officer"].iter().for_each(|name| drop(shell(&site, &stock_check(name)).succeeds()));
}

#[test]
fn an_ecdsa_key_signs_reproducibly_and_other_kinds_are_named() {
    let Some(site) = site_with_openssh() else { return };
    let make = "ssh-keygen -q -t ecdsa -N '' -f p256; ssh-keygen -q -t ecdsa -b 384 -N '' -f p384
                ssh-keygen -q -t rsa -b 1024 -N '' -f rsa";
    shell(&site, make).succeeds();
    let [first, second] = [(); 2].map(|()| {
        site.run(&format!("{BUILD} --key p256")).succeeds();
        site.read("out.tar")
    });
    assert!(first == second);
    shell(&site, &stock_check("p256")).succeeds();
    site.run("sign out.tar --key rsa").fails(2, &["ssh-rsa, not a plain ed25519 or ECDSA P-256"]);
    site.run("verify out.tar --trust p384.pub").fails(2, &["ecdsa-sha2-nistp384"]);
}

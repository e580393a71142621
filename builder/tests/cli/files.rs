//! `files`: by path and by URL, whole and out of archives.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use tar::EntryType;

use crate::support::server::Reply;
use crate::support::{BUILD, Site, sha256};

/// Each file holds its own name. Names are written as given, which the tar crate would not do for all.
fn archive(members: &[(&str, u32, EntryType)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, mode, kind) in members {
        let content = if kind.is_file() { name.as_bytes() } else { &[] };
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(mode);
        header.set_entry_type(kind);
        if name.len() > 100 {
            archive.append_data(&mut header, name, content).unwrap();
        } else {
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_cksum();
            archive.append(&header, content).unwrap();
        }
    }
    archive.into_inner().unwrap()
}

fn ask(site: &Site, entries: &str) {
    site.spec(&format!(
        "kubernetes: {{to: 1.34.3}}\nplatforms: [linux/amd64, linux/arm64]\nfiles: [{entries}]"
    ));
}

fn extracted(site: &Site, path: &str) -> (String, u32) {
    let path = format!("x/files/{path}");
    (site.text(&path), fs::metadata(site.path(&path)).unwrap().permissions().mode() & 0o7777)
}

#[test]
fn files_come_whole_or_out_of_archives_with_their_modes() {
    let (site, long) = (Site::new(), format!("deep/{}", "n".repeat(120)));
    let plain = archive(&[
        ("./", 0o755, EntryType::Directory),
        ("./bridge", 0o4755, EntryType::Regular),
        (&long, 0o600, EntryType::Regular),
    ]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    let gzip = gzip.finish().unwrap();
    site.upstream.put("/cni.tgz", Reply::new(200, gzip.clone()));
    site.write("cni.tar.zst", zstd::encode_all(&plain[..], 1).unwrap());
    site.write("note", "a note");
    site.write("empty", "");
    ask(
        &site,
        &format!(
            "{{path: note, destination: /etc/note}}, {{path: empty, destination: /etc/empty}}, \
             {{path: cni.tar.zst, member: bridge, destination: /opt/one, mode: 0750, platform: linux/arm64}}, \
             {{url: '{}/cni.tgz', sha256: {}, unpack: true, destination: /opt/cni/bin/}}",
            site.upstream.server.url,
            sha256(&gzip)["sha256:".len()..].to_uppercase()
        ),
    );
    site.run(BUILD).succeeds();
    site.extract();
    assert_eq!(extracted(&site, "amd64/etc/note"), ("a note".into(), 0o644));
    assert_eq!(extracted(&site, "arm64/etc/empty"), (String::new(), 0o644));
    assert_eq!(extracted(&site, "arm64/opt/one"), ("./bridge".into(), 0o750));
    assert!(!site.path("x/files/amd64/opt/one").exists());
    assert_eq!(extracted(&site, &format!("amd64/opt/cni/bin/{long}")), (long, 0o600));
    let shown = site.run("inspect out.tar").succeeds().stdout;
    let line = shown.lines().find(|line| line.ends_with("/opt/cni/bin/bridge")).unwrap();
    assert!(line.starts_with("  0755 "), "an archive's setuid is dropped: {line}");

    let bundle = site.read("out.tar");
    for cache in ["cache", "cold"] {
        site.run(&format!("{BUILD} --locked --cache {cache}")).succeeds();
        assert!(site.read("out.tar") == bundle);
    }
}

#[test]
fn a_file_that_is_not_what_was_pinned_is_named() {
    let site = Site::new();
    site.write("note", "first");
    ask(&site, "{path: note, destination: /etc/note}");
    site.run(BUILD).succeeds();
    site.run(&BUILD.replace("out.tar", "note")).fails(2, &["is an input of this command"]);
    site.write("note", "second");
    site.run(&format!("{BUILD} --locked")).fails(2, &["the file note has changed"]);
    site.run(BUILD).succeeds();
    site.extract();
    assert_eq!(site.text("x/files/amd64/etc/note"), "second");

    let (other, url) = (sha256(b"other"), &site.upstream.server.url);
    site.upstream.put("/note", Reply::new(200, "second"));
    for (origin, causes) in [
        ("path: note".to_owned(), ["note has the wrong checksum", &other]),
        (format!("url: '{url}/note'"), ["wrong checksum", "what the publisher lists"]),
        (format!("url: '{url}/absent'"), ["404", "under `files`"]),
    ] {
        ask(&site, &format!("{{{origin}, sha256: '{other}', destination: /etc/note}}"));
        site.run(BUILD).fails(1, &causes);
    }
}

#[test]
fn an_archive_that_cannot_be_carried_as_it_is_is_refused() {
    let site = Site::new();
    let file = |name| (name, 0o755, EntryType::Regular);
    let whole = archive(&[file("a"), file("b")]);
    for (content, how, code, cause) in [
        (whole.clone(), "member: c", 1, "no regular file c; it has a, b"),
        (whole[..1024 + 512].to_vec(), "member: b", 1, "cannot be read as a tar archive"),
        (b"PK\x03\x04 and so on".to_vec(), "unpack: true", 1, "it is zip"),
        (archive(&[file("../a")]), "unpack: true", 1, "would lie outside /opt/bin"),
        (archive(&[file("/etc/a")]), "unpack: true", 1, "would lie outside /opt/bin"),
        (
            archive(&[file("a"), ("b", 0o777, EntryType::Symlink)]),
            "unpack: true",
            1,
            "\"b\" is a link",
        ),
        (archive(&[file("a"), file("a")]), "unpack: true", 2, "two files go to /opt/bin/a"),
        (archive(&[file("kubelet")]), "unpack: true", 2, "a Kubernetes binary"),
    ] {
        site.write("a.tar", content);
        ask(&site, &format!("{{path: a.tar, {how}, destination: /opt/bin}}"));
        site.run(BUILD).fails(code, &["a.tar", cause]);
    }
}

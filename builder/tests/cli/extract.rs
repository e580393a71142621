//! What `extract` asks of the disk, as strace sees it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::programs::has;
use crate::support::{BUILD, Outcome, SEALIFT, Site};

/// Builds and extracts that many small files, and gives the syncs before anything got its name.
fn syncs_for(site: &Site, files: usize) -> Vec<String> {
    let name = |number: usize| format!("d{}/{number}", number % 3);
    let mut tar = tar::Builder::new(Vec::new());
    for name in (0..files).map(name) {
        let mut header = tar::Header::new_ustar();
        header.set_size(name.len() as u64);
        header.set_mode(0o757);
        tar.append_data(&mut header, &name, name.as_bytes()).unwrap();
    }
    site.write("many.tar", tar.into_inner().unwrap());
    site.spec(
        "kubernetes: {to: 1.34.3}\nfiles: [{path: many.tar, destination: /opt/many, unpack: true}]",
    );
    site.run(BUILD).succeeds();

    let arguments = "-fyo calls -e trace=/sync|rename ./sealift extract out.tar x --trust key.pub";
    std::os::unix::fs::symlink(SEALIFT, site.path("sealift")).unwrap();
    let mut strace = site.command_of(Path::new("strace"), arguments);
    Outcome::of(strace.env("PATH", std::env::var_os("PATH").unwrap())).succeeds();
    for name in (0..files).map(name) {
        let path = format!("x/files/amd64/opt/many/{name}");
        assert_eq!(site.text(&path), name);
        assert_eq!(site.path(&path).metadata().unwrap().permissions().mode() & 0o777, 0o757);
    }
    let calls = site.text("calls");
    let early = calls.lines().take_while(|call| !call.contains(" rename"));
    early.filter(|call| call.contains("/.sealift-writing")).map(str::to_owned).collect()
}

#[track_caller]
fn assert_each_is_synced(syncs: &[String], files: usize) {
    let files = (0..files).map(|number| format!("/opt/many/d{}/{number}>", number % 3));
    let directories = ["/opt/many/d0>", "/opt/many>", "/opt>", "/files>"].map(str::to_owned);
    for path in files.chain(directories) {
        assert_eq!(syncs.iter().filter(|call| call.contains(&path)).count(), 1, "{path}");
    }
}

#[test]
fn a_few_files_are_each_synced_once_before_any_gets_its_name() {
    if !has("strace") {
        return;
    }
    let syncs = syncs_for(&Site::new(), 5);
    assert_each_is_synced(&syncs, 5);
    assert!(!syncs.iter().any(|call| call.contains("syncfs")));
}

#[test]
fn many_files_share_one_sync_before_any_gets_its_name() {
    if !has("strace") {
        return;
    }
    let site = Site::new();
    let syncs = syncs_for(&site, 120);
    let output = |command: &mut Command| Outcome::of(command).succeeds().stdout;
    let kind = output(Command::new("stat").args(["-f", "-c%T"]).arg(site.path("x")));
    let release = output(Command::new("uname").arg("-r"));
    let release = release.split('.').map_while(|number| number.parse::<u32>().ok());
    if ["ext2/ext3", "xfs", "btrfs"].contains(&kind.trim()) && release.ge([5, 8]) {
        assert!(matches!(&syncs[..], [only] if only.contains(" syncfs(")), "{syncs:#?}");
    } else {
        assert_each_is_synced(&syncs, 120);
    }
}

//! What is past a limit is refused by that limit's name.

use std::{fs, io::Write};

use sealift_bundle::testing::{Members, key};
use sealift_manifests::limits::{MAX_CONTENT, MAX_MANIFEST_SIZE, MAX_MEMBERS, MAX_VALUES};
use serde_json::json;

use crate::{
    bad_bundles::refused_after,
    hostile::{kubelet, resign},
    worker::{BUNDLE, Worker},
};

fn assert_inspect_refuses(worker: &Worker, message: &str) {
    let outcome = worker.run_with_input(&format!("inspect {BUNDLE}"), "");
    assert!(outcome.code == 3 && outcome.stderr.contains(message), "{outcome:?}");
}

fn header(name: &str, size: u64) -> [u8; 512] {
    let mut header = tar::Header::new_ustar();
    header.set_path(name).unwrap();
    header.set_size(size);
    header.set_cksum();
    *header.as_bytes()
}

#[test]
fn a_manifest_too_large_is_refused() {
    let worker = Worker::bare();
    worker.put(BUNDLE, header("manifest.json", MAX_MANIFEST_SIZE + 1));
    let file = fs::File::options().write(true).open(worker.path(BUNDLE)).unwrap();
    file.set_len(MAX_MANIFEST_SIZE + 2048).unwrap();
    assert_inspect_refuses(&worker, "over the limit of 64.0 MiB");
}

#[test]
fn too_many_members_are_refused() {
    let worker = Worker::bare();
    let mut file = std::io::BufWriter::new(fs::File::create(worker.path(BUNDLE)).unwrap());
    for number in 0..=MAX_MEMBERS {
        file.write_all(&header(&format!("manifest.json{number}"), 0)).unwrap();
    }
    file.write_all(&[0; 1024]).and_then(|()| file.flush()).unwrap();
    assert_inspect_refuses(&worker, "more than the limit of 200000 members");
}

#[test]
fn a_manifest_too_deep_or_with_too_many_values_is_refused() {
    for (json, message) in [
        ("[".repeat(100_000), "nested too deeply, over the limit of 64 levels"),
        (format!("[0{}]", ",0".repeat(MAX_VALUES)), "values, over the limit of 3000000"),
    ] {
        let worker = Worker::at("1.32.3");
        let mut members = Members::of(&fs::read(worker.path(BUNDLE)).unwrap());
        *members.content("manifest.json") = json.into();
        members.sign(&key());
        worker.put(BUNDLE, members.to_bytes());
        assert_inspect_refuses(&worker, message);
    }
}

#[test]
fn too_much_content_is_refused() {
    refused_after("over the limit of 4.0 TiB", |members| {
        let digest = kubelet(members).0.to_string();
        resign(members, |manifest| {
            manifest["blobs"][digest]["stored"]["size"] = json!(MAX_CONTENT)
        });
    });
}

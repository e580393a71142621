//! No change to a bundle's file can change what comes out of it.

use std::{collections::BTreeMap, fs, path::Path};

use sealift_bundle::{
    Bundle,
    testing::{Members, Rng, Sample, key},
};
use sealift_manifests::{Digest, ErrorKind, Platform};
use sealift_signing::TrustPolicy;

fn sample(path: &Path) -> (Bundle, Vec<u8>) {
    (Sample::new(Platform::Amd64, &["1.34.3"]).write(path), fs::read(path).unwrap())
}

fn blobs(bundle: &Bundle) -> BTreeMap<Digest, Vec<u8>> {
    let read = |digest: &Digest| {
        let mut content = Vec::new();
        bundle.copy_blob(*digest, &mut content, Path::new("memory")).unwrap();
        (*digest, content)
    };
    bundle.manifest().blobs.keys().map(read).collect()
}

/// Each member as stock `tar` would unpack it.
fn unpacked(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
    Members::of(archive).0.into_iter().collect()
}

fn change(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut bytes, mut members) = (original.to_vec(), Members::of(original));
    let (at, other) = (rng.below(bytes.len()), rng.below(bytes.len()));
    let (one, another) = (rng.below(members.0.len()), rng.below(members.0.len()));
    match rng.below(12) {
        0..=3 => bytes[at] ^= 1 << rng.below(8),
        4 => bytes.truncate(at),
        5 => bytes.insert(at, rng.below(256) as u8),
        6 => bytes[at / 512 * 512..][..512].fill(0),
        7 => bytes.copy_within(at / 512 * 512..at / 512 * 512 + 512, other / 512 * 512),
        kind => {
            match kind {
                8 => members.0.swap(one, another),
                9 => drop(members.0.remove(one)),
                10 => members.0.insert(one, members.0[another].clone()),
                _ => members.0[one].1 = members.0[another].1.clone(),
            }
            bytes = members.to_bytes();
        }
    }
    bytes
}

#[test]
fn a_changed_bundle_is_refused_or_yields_exactly_the_original_content() {
    let dir = tempfile::tempdir().unwrap();
    let (bundle, original) = sample(&dir.path().join("original"));
    let (path, trust) = (dir.path().join("changed"), TrustPolicy::any_of(vec![key().public()]));
    let (mut refused, mut harmless) = (0, 0);
    for seed in 0..1000 {
        let bytes = change(&original, &mut Rng::new(seed));
        fs::write(&path, &bytes).unwrap();
        match Bundle::open(&path, &trust) {
            Err(error) => {
                assert_eq!(error.kind, ErrorKind::Untrusted, "seed {seed}: {error}");
                assert!(error.hint.is_some(), "seed {seed}: {error}");
                refused += 1;
            }
            Ok(changed) => {
                assert_eq!(changed.digest(), bundle.digest(), "seed {seed}");
                assert_eq!(blobs(&changed), blobs(&bundle), "seed {seed}");
                assert_eq!(unpacked(&bytes), unpacked(&original), "seed {seed}");
                harmless += 1;
            }
        }
    }
    assert!(refused > 500 && harmless > 50, "{refused} refused, {harmless} harmless");
}

#[test]
fn a_file_that_changes_after_it_was_opened_gives_no_wrong_byte() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("bundle");
    let (bundle, original) = sample(&path);
    for (digest, blob) in &bundle.manifest().blobs {
        let name = format!("blobs/sha256/{}", blob.stored.digest.hex());
        let middle = Members::of(&original).offset(&name) + 512 + blob.stored.size as usize / 2;
        let mut flipped = original.clone();
        flipped[middle] ^= 1;
        for bytes in [&flipped[..], &original[..middle]] {
            fs::write(&path, bytes).unwrap();
            let mut out = Vec::new();
            let error = bundle.copy_blob(*digest, &mut out, Path::new("memory")).unwrap_err();
            assert_eq!(error.kind, ErrorKind::Untrusted, "{error}");
            assert!(error.message.contains(&name), "{error}");
            assert!(out.is_empty());
        }
    }
}

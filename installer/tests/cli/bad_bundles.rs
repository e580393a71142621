//! A bundle that is damaged or not trusted ends every command with 3, and the node as it was.

use std::fs;

use sealift_bundle::testing::{Members, key};
use sealift_signing::SigningKey;

use crate::worker::{BUNDLE, Worker};

pub const COMMANDS: [&str; 5] = [
    "verify FILE",
    "extract FILE out",
    "plan FILE",
    "stage FILE",
    "upgrade FILE --yes --timeout 1s",
];

pub fn refused(message: &str, damage: impl FnOnce(Members) -> Vec<u8>) {
    let worker = Worker::at("1.32.3");
    worker.put(BUNDLE, damage(Members::of(&fs::read(worker.path(BUNDLE)).unwrap())));
    worker.assert_refused(&COMMANDS, 3, message);
}

pub fn refused_after(message: &str, change: impl FnOnce(&mut Members)) {
    refused(message, |mut members| {
        change(&mut members);
        members.to_bytes()
    });
}

#[test]
fn a_flipped_bit_in_any_kind_of_member_is_refused() {
    for (member, message) in [
        ("manifest.json", "over manifest.json: the signature does not match"),
        ("signatures/", ".sig, over manifest.json: "),
        ("SHA256SUMS", "SHA256SUMS does not match the manifest"),
        ("SHA256SUMS.sig", "SHA256SUMS.sig, over SHA256SUMS: "),
        ("bin/", "sealift-node is damaged: expected sha256:"),
        ("blobs/", ") is damaged: expected sha256:"),
    ] {
        refused_after(message, |members| {
            let content = members.content(member);
            let at = content.len() * 3 / 4;
            content[at] ^= 1;
        });
    }
}

#[test]
fn a_flipped_bit_in_a_header_is_refused() {
    let (name, mode, size) = (3, 104, 133);
    for (member, field, message) in [
        ("manifest.json", name, "not a sealift bundle, or its start is damaged"),
        ("manifest.json", size, "the tar header at byte 0 is corrupt"),
        ("bin/", mode, "is corrupt"),
        ("blobs/", name, "is corrupt"),
    ] {
        refused(message, |members| {
            let mut bytes = members.to_bytes();
            bytes[members.offset(member) + field] ^= 1;
            bytes
        });
    }
}

#[test]
fn a_truncated_file_is_refused_wherever_it_ends() {
    let ends: [fn(&Members) -> usize; 6] = [
        |_| 100,
        |_| 2000,
        |members| members.offset("blobs/"),
        |members| members.offset("blobs/") + 520,
        |members| members.to_bytes().len() - 1024,
        |members| members.to_bytes().len() - 1,
    ];
    for end in ends {
        refused("the file is truncated", |members| members.to_bytes()[..end(&members)].to_vec());
    }
    refused("not a sealift bundle", |_| Vec::new());
}

#[test]
fn an_unknown_signer_is_refused_by_fingerprint() {
    let stranger = SigningKey::from_seed([2; 32], "stranger");
    let message = format!("its signer {}", stranger.public().fingerprint());
    refused_after(&message, |members| members.sign(&stranger));
}

#[test]
fn a_missing_signature_is_refused() {
    for (member, message) in
        [("signatures/", "it has no signature"), ("SHA256SUMS.sig", "SHA256SUMS.sig is missing")]
    {
        refused_after(message, |members| members.0.retain(|(name, _)| !name.starts_with(member)));
    }
}

#[test]
fn a_member_too_many_or_too_few_is_refused() {
    refused_after("the member bin/extra is not listed in the manifest", |members| {
        members.0.push(("bin/extra".into(), b"x".into()));
    });
    refused_after("the member manifest.json appears twice", |members| {
        members.0.push(members.0[0].clone());
    });
    refused_after("is missing", |members| drop(members.0.pop()));
}

#[test]
fn data_after_the_end_is_refused() {
    refused("there is data after the end", |members| [members.to_bytes(), vec![1]].concat());
    refused("there is data after the end", |members| members.to_bytes().repeat(2));
}

#[test]
fn an_unknown_format_or_encoding_is_refused_by_name() {
    for (known, unknown, message) in [
        ("\"format\": 1", "\"format\": 99", "it has format 99"),
        ("\"zstd\"", "\"brotli\"", "`brotli`"),
        ("\"zstd\"", "\"brotli\"", "run the sealift-node that the bundle carries"),
    ] {
        refused_after(message, |members| {
            let manifest = members.content("manifest.json");
            *manifest = String::from_utf8_lossy(manifest).replacen(known, unknown, 1).into();
            members.sign(&key());
        });
    }
}

#[test]
fn many_damaged_members_are_counted_and_the_largest_is_named() {
    refused_after("3 members are damaged. The largest: blobs/", |members| {
        let blobs = members.0.iter_mut().filter(|(name, _)| name.starts_with("blobs/"));
        blobs.take(3).for_each(|(_, content)| content[0] ^= 1);
    });
}

use sealift_manifests::packages::Format;
use sealift_packages::Universe;

use crate::{closure, packages, universe};

fn debs(lines: &[&str]) -> Universe {
    universe(Format::Deb, &packages(lines))
}

#[test]
fn strong_dependencies_are_followed_and_weak_ones_are_not() {
    let all = debs(&[
        "a 1; Pre-Depends: b (>= 1:1); Depends: c:any (<< 2), d:amd64; Recommends: e",
        "b 9",
        "b 1:1; Depends: a",
        "c 2",
        "c 2~rc1",
        "d 0:1; Conflicts: b:i386",
        "e 1",
    ]);
    assert_eq!(closure(&all, "a", &[]), "a 1, b 1:1, c 2~rc1, d 1");
}

#[test]
fn only_a_versioned_provide_meets_a_versioned_dependency() {
    let all = debs(&["a 1; Depends: v (>= 2)", "b 9; Provides: v", "c 1; Provides: v (= 2)"]);
    assert_eq!(closure(&all, "a", &[]), "a 1, c 1");
    assert_eq!(closure(&all, "a", &["x 1; v = 3"]), "a 1");
    assert_eq!(closure(&all, "a", &["x 1; v"]), "a 1, c 1");
}

#[test]
fn an_alternative_is_what_is_there_then_what_is_stock_then_the_first() {
    let all = debs(&[
        "a 1; Depends: x | y | z (>= 1)",
        "b 1; Depends: x | stock",
        "c 1; Depends: x | y, y",
        "stock 1; Priority: required",
        "x 1",
        "y 1",
        "z 1",
    ]);
    assert_eq!(closure(&all, "a", &[]), "a 1, x 1");
    assert_eq!(closure(&all, "a", &["y 1"]), "a 1");
    assert_eq!(closure(&all, "a", &["z 0.9"]), "a 1, z 1");
    assert_eq!(closure(&all, "b", &[]), "b 1, stock 1");
    assert_eq!(closure(&all, "c", &[]), "c 1, y 1");
}

#[test]
fn a_request_is_returned_even_if_it_is_installed_or_older() {
    let all = debs(&["a 1; Depends: b", "a 2", "b 1"]);
    assert_eq!(closure(&all, "a", &["a 2"]), "a 2");
    assert_eq!(closure(&all, "a=1", &["a 2"]), "a 1, b 1");
    assert_eq!(closure(&all, "a=3", &[]), "no repository has a 3; they have a 2, a 1");
    assert_eq!(closure(&all, "a=1 a=2", &[]), "a 2 is asked for, but a 1 is asked for");
    assert_eq!(closure(&all, "c", &[]), "no repository has a package c for amd64");
}

#[test]
fn a_virtual_name_needs_one_provider() {
    let all = debs(&["a 1; Provides: v, w; Conflicts: v", "b 1; Provides: w"]);
    assert_eq!(closure(&all, "v", &[]), "a 1");
    assert_eq!(closure(&all, "w", &[]), "w is not a package, and several provide it: a, b");
    assert_eq!(closure(&all, "w", &["b 0.1"]), "b 1");
}

#[test]
fn a_broken_package_is_upgraded_and_never_removed() {
    let all = debs(&["a 1; Breaks: b (<< 2)", "b 2", "c 1; Conflicts: b", "d 1; Depends: c | a"]);
    assert_eq!(closure(&all, "a", &["b 1"]), "a 1, b 2");
    assert_eq!(closure(&all, "d", &["b 2"]), "a 1, d 1");
    assert_eq!(
        closure(&all, "c", &["b 1"]),
        "c 1 conflicts with b, but no newer version can take the place of the installed b 1"
    );
}

#[test]
fn an_upgrade_brings_what_depends_on_the_old_version() {
    let all = debs(&[
        "a 1; Depends: lib (>= 2)",
        "lib 2",
        "tool 1; Depends: lib (= 1), long-gone",
        "tool 2; Depends: lib (= 2)",
    ]);
    assert_eq!(closure(&all, "a", &["lib 1", "tool 1"]), "a 1, lib 2, tool 2");
}

#[test]
fn an_upgrade_brings_the_installed_packages_of_its_source() {
    let all = debs(&[
        "a 1; Depends: libc (>= 2)",
        "libc 2; Source: glibc",
        "libc-bin 2+b1; Source: glibc (2); Essential: yes",
        "libc-dev 2; Source: glibc",
        "locales 2; Source: glibc; Depends: missing",
    ]);
    let node = ["libc 1", "libc-bin 1", "locales 1"];
    assert_eq!(closure(&all, "a", &node), "a 1, libc 2, libc-bin 2+b1");
    assert_eq!(closure(&all, "a", &["libc 2", "libc-bin 1"]), "a 1");
    assert_eq!(closure(&all, "a", &[]), "a 1, libc 2, libc-bin 2+b1");
}

#[test]
fn backports_are_taken_only_when_needed() {
    let mut all = debs(&["a 1; Depends: b", "c 1; Depends: b (>= 2)", "b 1"]);
    all.add(1, packages(&["b 2", "b 1"]).as_bytes()).unwrap();
    all.not_automatic(1);
    assert_eq!(closure(&all, "a", &[]), "a 1, b 1");
    assert_eq!(closure(&all, "a c", &[]), "a 1, b 2, c 1");
    let places: Vec<_> = all.versions("b").iter().map(|entry| entry.repository).collect();
    assert_eq!(places, [1, 0]);
}

#[test]
fn a_dead_end_names_the_chain_and_what_there_is() {
    let all = debs(&[
        "a 1; Depends: b",
        "b 1; Depends: c (>= 3)",
        "c 1",
        "c 2",
        "d 1; Depends: e",
        "f 1; Depends: c (= 1)",
        "g 1; Depends: c (= 2)",
        "h 1; Depends: c (>= ",
    ]);
    assert_eq!(
        closure(&all, "a", &["c 1"]),
        "a 1 needs b; b 1 needs c (>= 3), but there is only the installed c 1, c 2, c 1"
    );
    assert_eq!(closure(&all, "d", &[]), "d 1 needs e, but no repository has that");
    assert_eq!(
        closure(&all, "f g", &[]),
        "g 1 needs c (= 2), but c 1 is needed too (f 1 needs c (= 1))"
    );
    assert_eq!(
        closure(&all, "f", &["c 2"]),
        "f 1 needs c (= 1), but c 1 would be a downgrade of the installed c 2"
    );
    assert_eq!(closure(&all, "h", &[]), "h 1 has the malformed dependency \"c (>=\"");
}

#[test]
fn a_weak_checksum_or_an_odd_name_fails_only_when_chosen() {
    let index = packages(&["weak 1"]).replace("SHA256", "MD5sum") + &packages(&["a 1", "../b 1"]);
    let all = universe(Format::Deb, &index);
    assert_eq!(closure(&all, "a", &[]), "a 1");
    assert_eq!(closure(&all, "weak", &[]), "the index gives no SHA-256 for weak 1");
    assert_eq!(closure(&all, "../b", &[]), "the index has a malformed name or version: ../b 1");
}

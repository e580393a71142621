//! Parts and parity, from the build to first contact.

use std::fs;

use super::{BOTH, BUILD, shell, site_with_openssh};

#[test]
fn a_bundle_is_built_in_parts_signed_damaged_repaired_and_met_with_stock_tools() {
    let Some(site) = site_with_openssh() else { return };
    let build = format!("{BUILD} --key key --split 8K --parity 30%");
    assert!(site.run(&build).succeeds().stdout.contains("or any one part that is lost"));
    let report = site.run(&format!("{build} --output json")).json();
    let parts =
        Vec::from_iter(report["parts"].as_array().unwrap().iter().flat_map(|it| it.as_str()));
    assert_eq!(report["size"], parts.iter().map(|part| site.read(part).len()).sum::<usize>());
    assert_eq!(parts[0], "out.tar.part001");

    site.run("sign out.tar --key officer").succeeds();
    site.run(BOTH).succeeds();
    let first = site.read(parts[0]);
    fs::create_dir(site.path("other")).unwrap();
    fs::rename(site.path(parts[0]), site.path("other/OUT.TAR.PART001")).unwrap();
    site.run("sign out.tar:other --key key").fails(2, &["in several directories"]);
    site.run("verify out.tar:other --trust key.pub").succeeds();
    site.run(BOTH).fails(3, &["out.tar.part001 is missing", "can be repaired"]);
    site.run("repair out.tar -o prod.sealift").succeeds();
    assert!(site.read("prod.sealift.part001") == first);

    let lines = |page: &'static str| {
        let (_, rest) = page.split_once("<!-- first-contact -->").unwrap();
        rest.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap()
    };
    let (_, rest) = lines(include_str!("../../../../README.md")).split_once('\n').unwrap();
    let first = lines(include_str!("../../../../docs/media.md"));
    site.write("release.pub", site.read("key.pub"));
    let outcome = shell(&site, &format!("sudo() {{ echo \"sudo $*\"; }}\n{first}{rest}"));
    assert!(outcome.stdout.contains("sudo install") && outcome.stderr.is_empty(), "{outcome:?}");
}

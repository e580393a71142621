//! Layouts of repositories, closures over them, and the lock.

use std::fs;

use sealift_manifests::packages::Format;

use super::publisher::{FLAT, FORMATS, Layout, Publisher, TOOL};
use super::recipe::Recipe;
use crate::support::BUILD;

#[test]
fn every_layout_and_compression_gives_the_same_packages() {
    let Some(mut publisher) = Publisher::new() else { return };
    let pool = Layout { suite: Some("stable"), ..FLAT };
    for (format, layout) in [
        (Format::Deb, Layout { ending: "", ..FLAT }),
        (Format::Deb, Layout { ending: ".zst", detached: true, ..FLAT }),
        (Format::Deb, pool),
        (Format::Deb, Layout { suite: Some("stable/vendor"), ending: ".xz", ..pool }),
        (Format::Deb, Layout { fields: "Acquire-By-Hash: yes\n", ..pool }),
        (Format::Rpm, FLAT),
        (Format::Rpm, Layout { ending: ".xz", ..FLAT }),
    ] {
        publisher.layout = layout;
        publisher.simple(format, "");
        publisher.build_anew().succeeds();
        assert_eq!(publisher.carried(), "lib 2.1-1, tool 1.0-1");
        publisher.assert_key_is_recorded();
    }
}

#[test]
fn an_index_for_all_architectures_is_read_only_where_apt_would() {
    let Some(mut publisher) = Publisher::new() else { return };
    for (fields, is_read) in [
        ("Architectures: amd64\n", false),
        ("Architectures: all amd64\nNo-Support-for-Architecture-all: Packages\n", false),
        ("Architectures: all amd64\n", true),
    ] {
        publisher.layout = Layout { suite: Some("stable"), fields, ..FLAT };
        publisher.simple(Format::Deb, "");
        publisher.build_anew().succeeds();
        let requests = publisher.site.upstream.server.take_requests();
        assert_eq!(requests.iter().any(|own| own.path().contains("binary-all")), is_read);
    }
}

#[test]
fn a_bundle_extracts_to_a_repository_of_the_published_bytes() {
    let Some(publisher) = Publisher::new() else { return };
    let site = &publisher.site;
    for (format, file, index) in [
        (Format::Deb, "lib_2.1+b1-1_all.deb", "Packages"),
        (Format::Rpm, "lib-2.1+b1-1.noarch.rpm", "repodata/primary.xml"),
    ] {
        let recipes = [TOOL[0], "lib 2.1+b1-1"].map(Recipe::new);
        publisher.publish(format, "/repo", &recipes);
        publisher.ask_for(format, "tool", "");
        site.run(BUILD).succeeds();
        site.extract();
        assert_eq!(site.read(&format!("x/packages/own/amd64/{file}")), recipes[1].bytes(format));
        assert!(site.text(&format!("x/packages/own/amd64/{index}")).contains(file));
        let shown = site.run("inspect out.tar").succeeds().stdout;
        assert!(shown.contains(&format!("own on linux/amd64: 2 {format} packages")), "{shown}");
    }
}

#[test]
fn a_dependency_that_cannot_be_met_is_named_with_its_chain() {
    let Some(publisher) = Publisher::new() else { return };
    for format in FORMATS {
        publisher.publish(
            format,
            "/repo",
            &["app 1-1; tool", TOOL[0], "lib 1.9-1"].map(Recipe::new),
        );
        publisher.ask_for(format, "app", "");
        let chain = ["own on linux/amd64", "app 1-1 needs tool", "tool 1.0-1 needs lib", "1.9-1"];
        publisher.site.run(BUILD).fails(1, &chain);
        publisher.ask_for(format, "lib=3", "");
        publisher.site.run(BUILD).fails(1, &["no repository has lib 3", "1.9-1"]);
    }
}

#[test]
fn file_lists_are_fetched_only_for_a_file_that_the_index_lacks() {
    let Some(publisher) = Publisher::new() else { return };
    let mut data = Recipe::new("data 1-1");
    data.path = "opt/table".into();
    publisher.publish(Format::Rpm, "/repo", &[Recipe::new("reader 1-1; /opt/table"), data]);
    for (extra, carried) in [("data", "data 1-1"), ("reader", "data 1-1, reader 1-1")] {
        publisher.ask_for(Format::Rpm, extra, "");
        publisher.site.run(BUILD).succeeds();
        assert_eq!(publisher.carried(), carried);
        let requests = publisher.site.upstream.server.take_requests();
        assert_eq!(requests.iter().any(|own| own.path().contains("filelists")), extra == "reader");
    }
}

#[test]
fn a_lock_gives_the_same_bytes_with_no_index_or_key_after_the_repository_has_moved_on() {
    let Some(publisher) = Publisher::new() else { return };
    let site = &publisher.site;
    for format in FORMATS {
        publisher.simple(format, "");
        publisher.build_anew().succeeds();
        let (bundle, lock) = (site.read("out.tar"), site.text("sealift.lock"));
        assert!(!lock.contains(&site.upstream.server.host), "{lock}");

        publisher.publish(format, "/repo", &[TOOL[0], TOOL[1], "lib 2.2-1"].map(Recipe::new));
        fs::rename(site.path("repo.asc"), site.path("aside")).unwrap();
        site.write("sealift.lock", lock.replace('\n', "\r\n"));
        for (cache, downloads) in [("cache", 0), (&format!("cold-{format}"), 2)] {
            site.upstream.server.take_requests();
            site.run(&format!("{BUILD} --locked --cache {cache}")).succeeds();
            assert!(site.read("out.tar") == bundle);
            let mut requests = site.upstream.server.take_requests();
            requests.retain(|own| own.path().starts_with("/repo/"));
            assert!(requests.iter().all(|own| own.path().starts_with("/repo/pool/")));
            assert_eq!(requests.len(), downloads);
        }
        fs::rename(site.path("aside"), site.path("repo.asc")).unwrap();

        site.write("sealift.lock", lock.replacen("file: lib", "file: other", 1));
        site.run(&format!("{BUILD} --locked")).fails(2, &["were edited or merged"]);
        site.write("sealift.lock", &lock);

        site.upstream.remove("/repo/pool/lib_2.1");
        let cold = format!("{BUILD} --locked --cache other-{format}");
        site.run(&cold).fails(1, &["the package lib 2.1-1", "404", "sealift lock"]);
        site.run("lock").succeeds();
        site.run(&cold).succeeds();
        assert_eq!(publisher.carried(), "lib 2.2-1, tool 1.0-1");

        publisher.ask_for(format, "lib", "");
        site.run(&cold).fails(2, &["own on linux/amd64 are pinned for other settings"]);
    }
}

#[test]
fn a_mirror_of_a_named_system_may_lack_its_updates_but_needs_its_key() {
    let Some(mut publisher) = Publisher::new() else { return };
    publisher.layout.suite = Some("trixie");
    publisher.publish(Format::Deb, "/debian", &TOOL.map(Recipe::new));
    let build = |key: &str| {
        publisher.site.spec(&format!(
            "kubernetes: {{to: 1.34.3}}\npackages: {{kubernetes: false, extra: [lib], \
             systems: [{{name: debian-13, mirror: '{}'{key}}}]}}",
            publisher.url("/debian")
        ));
        publisher.site.run(BUILD)
    };
    build("").fails(1, &["not by the pinned", "04B54C3CDCA79751B16BC6B5225629DF75B188BD"]);
    assert!(
        build(", key: repo.asc").succeeds().stderr.contains("going on without trixie-security")
    );
    assert_eq!(publisher.carried(), "lib 2.1-1");
}

//! The running cluster is the truth. Guards against a bundle with no successor for an image that an
//! addon's operator runs today.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::inventory::Running;
use sealift_manifests::spec::Spec;
use sealift_manifests::{ImageRef, text};

use super::Addons;
use super::report::{Report, Status};
use crate::inventory::InventoryFile;

/// A mirror may have another host and path, but keeps the last part of a name.
fn last_part(image: &ImageRef) -> &str {
    image.repository().rsplit('/').next().unwrap_or_default()
}

/// Many projects have a `controller` or an `agent`, so between addons the whole path must fit.
fn has_path_of(running: &ImageRef, carried: &ImageRef) -> bool {
    format!("/{}", running.repository()).ends_with(&format!("/{}", carried.repository()))
}

/// The images of those pods that come from this addon, each with whether a webhook adds it.
fn due_to<'a>(report: &Report, pods: &'a Running) -> impl Iterator<Item = (&'a ImageRef, bool)> {
    let made = pods.images.iter().filter(|_| report.reach.has_made(&pods.owner));
    let injected = pods.injected.iter().filter(|_| report.reach.adds_containers);
    made.map(|it| (it, false)).chain(injected.map(|it| (it, true)))
}

fn is_named(entry: &str, image: &ImageRef) -> bool {
    let is_pattern = entry.contains('*') && entry.contains(char::is_alphanumeric);
    let fits = |name: &String| if is_pattern { text::fits(entry, name) } else { entry == name };
    let named = entry.parse::<ImageRef>().ok();
    let is_bare = !entry.rsplit('/').next().unwrap_or_default().contains([':', '@']);
    [image.name(), image.to_string()].iter().any(fits)
        || named.is_some_and(|it| it == *image || is_bare && it.name() == image.name())
}

/// Makes each such image a problem of its addon, unless the spec ignores it.
pub fn ask_about_lost(spec: &Spec, inventories: &[InventoryFile], addons: &mut Addons) {
    // `init` lists what system pods run today under `images`, and that is no successor.
    let running = inventories.iter().flat_map(|file| &file.inventory.running);
    let today = BTreeSet::from_iter(running.flat_map(|it| it.images.iter().chain(&it.injected)));
    let before = addons.reports.clone();
    let successors = |pods: &Running, image: &ImageRef| {
        let mut all = BTreeSet::from_iter(
            spec.images.iter().filter(|it| !today.contains(it) && has_path_of(image, it)),
        );
        for report in &before {
            let is_its = due_to(report, pods).any(|it| it.0 == image);
            let own = report.images.iter().filter(|it| it.status <= Status::Accepted);
            all.extend(own.filter_map(|it| it.parsed.as_ref()).filter(|it| match is_its {
                true => last_part(it) == last_part(image),
                false => has_path_of(image, it),
            }));
        }
        all.len()
    };
    // The reports of CoreDNS and kube-proxy come first.
    for (entry, report) in spec.addons.list.iter().rev().zip(addons.reports.iter_mut().rev()) {
        for InventoryFile { path, inventory } in inventories {
            let (path, mut tags) = (path.display(), BTreeMap::<_, BTreeSet<_>>::new());
            if inventory.running.is_empty() && report.reach.is_operator {
                report.warnings.insert(format!(
                    "{path} lists no running images to check it against: write it again with this release"
                ));
            }
            for pods in &inventory.running {
                for (image, is_injected) in Vec::from_iter(due_to(report, pods)) {
                    if entry.ignore_images.iter().any(|it| is_named(it.trim(), image)) {
                        continue;
                    }
                    let (name, count) = (image.name(), successors(pods, image));
                    let by = if is_injected { ", which some webhook adds" } else { "" };
                    let all = tags.entry((name.clone(), count)).or_default();
                    if all.insert(image) && count == 0 {
                        report.problems.insert(format!(
                            "by {path}, {} runs {image}{by}, and the bundle has no successor: add the new version's image to `operatorImages`, or {name} to `ignoreImages`",
                            pods.owner
                        ));
                    }
                }
            }
            tags.retain(|(_, count), all| (1..all.len()).contains(count));
            report.warnings.extend(tags.iter().map(|((name, count), all)| {
                format!("by {path}, {} tags of {name} run, and the bundle has {count}: see that `operatorImages` has a successor for each", all.len())
            }));
        }
    }
}

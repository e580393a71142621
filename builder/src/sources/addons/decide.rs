//! Which findings are carried: the certain ones, and those on which the user has said yes.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::{ImageRef, text};

use super::discover::{self, Evidence, Finding, Parts};
use super::report::{Image, Report, Status};

const LISTED: &str = "acceptImages";
pub const ANSWERED: &str = "operatorImages";

/// Fills in the images of `report`.
pub fn decide(findings: &[Finding], accept: &[String], ignore: &[String], report: &mut Report) {
    let is_found =
        |entry: &String| findings.iter().any(|it| it.text == *entry && it.place == ANSWERED);
    let listed = accept.iter().filter(|entry| !entry.contains('*') && !is_found(entry));
    let listed = Vec::from_iter(listed.map(|text| Finding::new(text, Evidence::Looks, LISTED)));
    let mut groups = BTreeMap::<String, Vec<&Finding>>::new();
    for finding in findings.iter().chain(&listed) {
        let name = finding.image().map_or_else(|| finding.text.clone(), |image| image.to_string());
        groups.entry(name).or_default().push(finding);
    }

    // A pattern that fits everything would also drop what nobody has looked at.
    let (ignore, blanket): (Vec<_>, Vec<_>) =
        ignore.iter().cloned().partition(|entry| entry.contains(char::is_alphanumeric));
    report.warnings.extend(blanket.iter().map(|entry| {
        format!("`{entry}` under `ignoreImages` ignores nothing: name each image or its registry")
    }));

    let mut halves = Vec::new();
    for (reference, group) in groups {
        let evidence = group.iter().map(|one| one.evidence).max().expect("a group has a finding");
        // Only the kubelet is known to take no tag for `latest`.
        let lacks_tag =
            group.iter().all(|one| !one.is_of_container && !Parts::of(&one.text).is_versioned())
                && group.iter().any(|one| one.place != LISTED);
        let (half, whole) = match group[0].image() {
            image if lacks_tag => (image, None),
            image => (None, image),
        };
        let best = |list: &[String]| {
            list.iter().filter_map(|entry| closeness(entry, &reference, &group)).max()
        };
        let ignored = best(&ignore);
        let status = match (best(accept).filter(|_| whole.is_some()), ignored) {
            (accepted, Some(_)) if ignored >= accepted => Status::Ignored,
            _ if evidence > Evidence::Looks && whole.is_some() => Status::Found,
            (Some(_), _) => Status::Accepted,
            (None, _) => Status::Undecided,
        };
        let use_of_it = match evidence {
            Evidence::Container => Some("a container runs it"),
            Evidence::Named if ignored < Some(usize::MAX) => Some("the addon names it as an image"),
            _ => None,
        };
        let dropped = use_of_it.filter(|_| status == Status::Ignored && whole.is_some());
        report.warnings.extend(dropped.map(|why| {
            format!("{reference} is ignored, but {why}: the nodes must get it elsewhere")
        }));
        let image = Image {
            reference: half.as_ref().map_or(reference, ImageRef::name),
            status,
            found: group.iter().map(|one| one.place.clone()).collect(),
            relocated: group.iter().any(|one| one.is_relocated()),
            parsed: whole,
        };
        if half.is_some() { &mut halves } else { &mut report.images }.push(image);
    }

    // A name without a tag is settled once an image of that name is carried.
    let carried = BTreeSet::from_iter(report.carried().map(|(image, _)| image.name()));
    report.images.extend(halves.into_iter().filter(|half| !carried.contains(&half.reference)));
    report.images.sort_by_key(|image| image.status);
}

/// How closely an entry of the spec names an image, if it does: a pattern by its length, and a
/// plain name more than any.
fn closeness(entry: &str, reference: &str, group: &[&Finding]) -> Option<usize> {
    let entry = entry.trim();
    let mut names = group.iter().map(|one| one.text.as_str()).chain([reference]);
    if entry.contains('*') {
        return names.any(|name| text::fits(entry, name)).then(|| entry.replace('*', "").len());
    }
    let same = discover::reference(entry).is_ok_and(|image| image.to_string() == reference);
    (same || names.any(|name| name == entry)).then_some(usize::MAX)
}

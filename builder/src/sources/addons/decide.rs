//! Which findings are carried: the certain ones, and those on which the user has said yes.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::ImageRef;

use super::discover::{self, Evidence, Finding, Parts};
use super::report::{Image, Report, Status};

/// Fills in the images of `report`.
pub fn decide(findings: &[Finding], accept: &[String], ignore: &[String], report: &mut Report) {
    let listed = accept.iter().filter(|entry| !entry.contains('*'));
    let listed =
        Vec::from_iter(listed.map(|text| Finding::new(text, Evidence::Looks, "acceptImages")));
    let mut groups = BTreeMap::<String, Vec<&Finding>>::new();
    for finding in findings.iter().chain(&listed) {
        let name = finding.image().map_or_else(|| finding.text.clone(), |image| image.to_string());
        groups.entry(name).or_default().push(finding);
    }

    let mut bare = BTreeSet::new();
    for (reference, group) in groups {
        let parsed = group[0].image();
        let evidence = group.iter().map(|one| one.evidence).max().expect("a group has a finding");
        let best = |list: &[String]| {
            list.iter().filter_map(|entry| closeness(entry, &reference, &group)).max()
        };
        let is_certain = evidence > Evidence::Looks && parsed.is_some();
        // A lone `*` settles the remaining candidates, and drops nothing that is certain.
        let ignored = best(ignore).filter(|closeness| *closeness > 0 || !is_certain);
        let status = match (best(accept).filter(|_| parsed.is_some()), ignored) {
            (accepted, Some(_)) if ignored >= accepted => Status::Ignored,
            _ if is_certain => Status::Found,
            (Some(_), _) => Status::Accepted,
            (None, _) => Status::Undecided,
        };
        if status == Status::Ignored && evidence == Evidence::Container && parsed.is_some() {
            report.warnings.insert(format!(
                "{reference} is ignored, but a container runs it: the nodes must get it elsewhere"
            ));
        }
        let is_bare =
            |one: &&Finding| !Parts::of(&one.text).is_versioned() && one.place != "acceptImages";
        if evidence == Evidence::Looks && group.iter().all(is_bare) {
            bare.insert(reference.clone());
        }
        report.images.push(Image {
            status,
            found: group.iter().map(|one| one.place.clone()).collect(),
            relocated: group.iter().any(|one| one.is_relocated()),
            parsed,
            reference,
        });
    }

    // A name with no tag is half of a reference, if a tagged image of that name is carried.
    let repository = |image: &ImageRef| format!("{}/{}", image.registry(), image.repository());
    let whole = report.carried().filter(|(image, _)| !bare.contains(&image.to_string()));
    let whole = BTreeSet::from_iter(whole.map(|(image, _)| repository(image)));
    report.images.retain(|image| {
        !bare.contains(&image.reference)
            || image.parsed.as_ref().is_none_or(|own| !whole.contains(&repository(own)))
    });
    report.images.sort_by_key(|image| image.status);
}

/// How closely an entry of the spec names an image, if it does: a pattern by its length, and a
/// plain name more than any.
fn closeness(entry: &str, reference: &str, group: &[&Finding]) -> Option<usize> {
    let entry = entry.trim();
    let mut names = group.iter().map(|one| one.text.as_str()).chain([reference]);
    if entry.contains('*') {
        return names.any(|name| fits(entry, name)).then(|| entry.replace('*', "").len());
    }
    let same = discover::reference(entry).is_ok_and(|image| image.to_string() == reference);
    (same || names.any(|name| name == entry)).then_some(usize::MAX)
}

/// `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

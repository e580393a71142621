//! An operator is a question: it may start images that only its program knows. Guards against a
//! bundle that builds without them.

use std::collections::BTreeSet;

use sealift_manifests::operator::{
    INJECTED, Owner, defined_group, may_add_containers, may_make_pods, ordered_groups,
};
use sealift_manifests::spec::addons::OperatorImages;
use sealift_manifests::{Error, Result, text};
use serde_json::Value;

use super::discover::Parts;
use super::objects::{field, items};
use super::{Context, discover, objects};

/// The groups of its CRDs, if it has a controller. CRDs often come in an addon of their own, with at
/// most a Job.
pub fn controlled_groups(objects: &[Value]) -> impl Iterator<Item = &str> {
    let lasts =
        |it: &Value| it["kind"] != "Job" && it.pointer("/spec/template/spec/containers").is_some();
    let has_controller = objects.iter().any(lasts);
    objects.iter().filter_map(defined_group).filter(move |_| has_controller)
}

/// Why `objects` may lead to pods that they do not describe. The controllers of `quiet` groups make none.
pub fn question(objects: &[Value], quiet: &BTreeSet<String>) -> Option<String> {
    let own = BTreeSet::from_iter(controlled_groups(objects));
    let is_foreign = |group: &str| !own.contains(group) && !quiet.contains(group);
    let why = |object: &Value| match Owner::of(object) {
        _ if may_make_pods(object) => Some("may make pods"),
        _ if may_add_containers(object) => Some("may add containers to pods"),
        _ if ordered_groups(object).any(is_foreign) => Some("may make resources for an operator"),
        it if it.is_for_an_operator() => is_foreign(&it.group).then_some("is for an operator"),
        _ => (items(object, "/spec/template/spec/containers").iter())
            .any(|it| field(it, "/image") == INJECTED)
            .then_some("gets its image from a webhook"),
    };
    let mut applied = objects.iter().filter(|it| !discover::is_test(it));
    applied.find_map(|it| Some(format!("{} {}", objects::title(it), why(it)?)))
}

/// The images that the spec's answer names.
pub fn answer(context: &Context, answer: &OperatorImages) -> Result<Vec<String>> {
    let images = match answer {
        OperatorImages::Listed(images) => images.clone(),
        OperatorImages::In(location) => {
            let content = text::decode(&objects::fetch(context, location)?)?;
            let lines = content.lines().filter_map(|line| line.split('#').next());
            let images = Vec::from_iter(lines.flat_map(str::split_whitespace).map(Into::into));
            if images.is_empty() {
                return Err(Error::usage("`operatorImages` names a file with no image")
                    .hint("if the addon starts none, write `operatorImages: none`"));
            }
            images
        }
    };
    let is_whole = |it: &str| discover::reference(it).is_ok() && Parts::of(it).is_versioned();
    match images.iter().find(|it| !is_whole(it)) {
        Some(odd) => Err(Error::usage(format!(
            "`operatorImages` has {odd:?}, which is no image with a tag or digest"
        ))
        .hint("list each image in full; a file has one on each line")),
        None => Ok(images),
    }
}

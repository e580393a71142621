//! Asking the API server what an apply would do, without doing it.

use std::collections::BTreeMap;

use sealift_manifests::Result;
use serde_json::Value;

use super::{api::Api, object::Id, ownership::Manager};

/// Each object as it would be stored, or the server's refusal. kubectl prints no object if it fails
/// on one, so a batch that fails is halved.
pub fn dry_run(api: &Api, objects: &[&Value], manager: &Manager) -> BTreeMap<Id, Result<Value>> {
    match (api.apply(objects, &manager.0, true), objects) {
        (Ok(stored), _) => stored.into_iter().map(|(id, object)| (id, Ok(object))).collect(),
        (Err(error), [object]) => [(Id::of(object), Err(error))].into(),
        (Err(_), _) => {
            let halves = objects.chunks(objects.len().div_ceil(2));
            halves.flat_map(|half| dry_run(api, half, manager)).collect()
        }
    }
}

/// What `live` will become, given its dry run: an adoption also drops fields, and the server then
/// fills in the defaults among them again.
pub fn foreseen(api: &Api, tried: Value, live: &Value, manager: &Manager) -> Value {
    let without = manager.without_dropped_fields(&tried, live);
    if without == tried {
        return tried;
    }
    let mut attempt = without.clone();
    // Objects that controllers write to have a new resource version every few moments.
    for _ in 0..3 {
        if let Ok(defaulted) = api.put(&attempt, &manager.0, true) {
            return defaulted;
        }
        let Some((_, now)) = api.get([live]).ok().and_then(|mut it| it.pop_first()) else { break };
        attempt["metadata"]["resourceVersion"] = now["metadata"]["resourceVersion"].clone();
    }
    without
}

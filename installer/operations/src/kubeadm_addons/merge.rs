//! A three-way merge of Kubernetes objects, and the differences that it keeps.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// Takes each change from `base` to `new` into `live`, except where `live` differs from `base`.
/// `Null` stands for what is absent. Merging the result again changes nothing.
pub fn merge(base: &Value, live: &Value, new: &Value) -> Value {
    match (live, new) {
        _ if live == base => new.clone(),
        _ if new == base => live.clone(),
        (Value::Object(ours), Value::Object(theirs)) => {
            let keys: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
            let merged =
                keys.into_iter().map(|key| (key, merge(&base[key], &live[key], &new[key])));
            let present = merged.filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(key, value)| (key.clone(), value)).collect::<Map<_, _>>())
        }
        (Value::Array(_), Value::Array(_)) => match [base, live, new].map(Items::of) {
            [Some(base), Some(live), Some(new)] => (live.ids_with(&new))
                .map(|id| merge(base.get(id), live.get(id), new.get(id)))
                .filter(|item| !item.is_null())
                .collect(),
            _ => live.clone(),
        },
        _ => live.clone(),
    }
}

/// One step of the way to a value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Segment {
    Field(String),
    Item(Id),
}

/// What makes an item of a list the same in two versions of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Id {
    Name(String),
    /// It has no name, so any change makes it another item.
    Whole(Value),
}

/// The places where `a` and `b` differ.
pub fn differences(a: &Value, b: &Value) -> Vec<Vec<Segment>> {
    let below = |segment: Segment, a, b| {
        let paths = differences(a, b).into_iter();
        paths.map(move |path| [vec![segment.clone()], path].concat())
    };
    let inner: Vec<_> = match (a, b, Items::of(a).zip(Items::of(b))) {
        _ if a == b => return Vec::new(),
        (Value::Object(left), Value::Object(right), _) => {
            let keys: BTreeSet<_> = left.keys().chain(right.keys()).collect();
            let fields = keys.into_iter();
            fields.flat_map(|key| below(Segment::Field(key.clone()), &a[key], &b[key])).collect()
        }
        (Value::Array(_), Value::Array(_), Some((a, b))) => (a.ids_with(&b))
            .flat_map(|id| below(Segment::Item(id.clone()), a.get(id), b.get(id)))
            .collect(),
        _ => Vec::new(),
    };
    if inner.is_empty() { vec![Vec::new()] } else { inner }
}

/// The value at `path`, or `Null`.
pub fn at<'a>(value: &'a Value, path: &[Segment]) -> &'a Value {
    path.iter().fold(value, |value, segment| match segment {
        Segment::Field(key) => &value[key],
        Segment::Item(id) => Items::of(value).map_or(&Value::Null, |items| items.get(id)),
    })
}

struct Items<'a>(Vec<(Id, &'a Value)>);

impl<'a> Items<'a> {
    /// `None` if two items cannot be told apart. What is no list has no items.
    fn of(list: &'a Value) -> Option<Self> {
        let mut items = Self(Vec::new());
        for item in list.as_array().into_iter().flatten() {
            // One volume may be mounted twice.
            let name = item["mountPath"].as_str().or(item["name"].as_str());
            let flag = item.as_str().filter(|text| text.starts_with("--"));
            let name = name.or(flag.and_then(|flag| flag.split('=').next()));
            let id = name.map_or_else(|| Id::Whole(item.clone()), |name| Id::Name(name.into()));
            if !items.get(&id).is_null() {
                return None;
            }
            items.0.push((id, item));
        }
        Some(items)
    }

    fn get(&self, id: &Id) -> &'a Value {
        self.0.iter().find(|(own, _)| own == id).map_or(&Value::Null, |(_, item)| item)
    }

    /// These items' ids in their order, then those that only `other` has.
    fn ids_with<'s>(&'s self, other: &'s Self) -> impl Iterator<Item = &'s Id> {
        let added = other.0.iter().filter(|(id, _)| self.get(id).is_null());
        self.0.iter().chain(added).map(|(id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use sealift_bundle::testing::Rng;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_new_default_is_taken_unless_the_user_changed_that_field() {
        let base = json!({"a": 1, "b": 1, "c": 1, "gone": 1, "removed": {"x": 1}});
        let live = json!({"a": 1, "b": 7, "c": 7, "gone": 1, "own": 7});
        let new = json!({"a": 2, "b": 2, "c": 1, "added": 2, "removed": {"x": 2}});
        assert_eq!(
            merge(&base, &live, &new),
            json!({"a": 2, "b": 7, "c": 7, "added": 2, "own": 7})
        );
    }

    #[test]
    fn named_items_merge_by_name_in_the_live_order() {
        let dns = |image, memory| json!({"name": "dns", "image": image, "memory": memory});
        let (sidecar, added) = (json!({"name": "log"}), json!({"name": "new"}));
        assert_eq!(
            merge(
                &json!([dns(1, 170)]),
                &json!([sidecar, dns(1, 512)]),
                &json!([added, dns(2, 170)])
            ),
            json!([sidecar, dns(2, 512), added])
        );
    }

    #[test]
    fn flags_merge_by_name_and_other_items_as_a_set() {
        assert_eq!(
            merge(
                &json!(["proxy", "--v=1", "--old"]),
                &json!(["proxy", "--v=4", "--old", "--own=x"]),
                &json!(["proxy", "--v=2", "--new"])
            ),
            json!(["proxy", "--v=4", "--own=x", "--new"])
        );
        let [master, plane, gpu] = ["master", "plane", "gpu"].map(|key| json!({"key": key}));
        assert_eq!(
            merge(&json!([master]), &json!([master, gpu]), &json!([plane])),
            json!([gpu, plane])
        );
    }

    #[test]
    fn a_list_whose_items_cannot_be_told_apart_stays_the_users() {
        let live = json!(["-p", "1", "-p", "2"]);
        assert_eq!(merge(&json!(["-p", "1"]), &live, &json!(["-p", "3"])), live);
    }

    #[test]
    fn another_order_is_a_difference_of_the_whole_list() {
        let field = vec![Segment::Field("args".into())];
        assert_eq!(differences(&json!({"args": [1, 2]}), &json!({"args": [2, 1]})), [field]);
    }

    fn document(rng: &mut Rng, depth: u32) -> Value {
        let mut fields = Map::new();
        for key in ["a", "b"] {
            if rng.below(4) > 0 {
                fields.insert(key.into(), rng.below(2).into());
            }
        }
        if depth > 0 {
            let mut items = Vec::new();
            for name in ["x", "y"] {
                if rng.below(4) > 0 {
                    items.push(json!({"name": name, "value": document(rng, depth - 1)}));
                }
            }
            fields.insert("list".into(), items.into());
        }
        fields.into()
    }

    #[test]
    fn every_deviation_is_kept_and_a_second_merge_changes_nothing() {
        let mut rng = Rng::new(5);
        for _ in 0..2000 {
            let [base, live, new] = [(); 3].map(|()| document(&mut rng, 2));
            let merged = merge(&base, &live, &new);
            assert_eq!(merge(&base, &merged, &new), merged, "{base}\n{live}\n{new}");
            for path in differences(&base, &live) {
                // What both sides added is joined.
                if !at(&live, &path).is_object() {
                    assert_eq!(at(&merged, &path), at(&live, &path), "{base}\n{live}\n{new}");
                }
            }
        }
    }
}

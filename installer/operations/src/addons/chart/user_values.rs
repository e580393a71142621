//! Values that the user has set on a release. They are kept, unless the bundle sets them too.

use serde_json::{Map, Value};

/// Values are named by their paths, since they may be secret.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Merged {
    pub values: Value,
    pub kept: Vec<String>,
    /// The bundle sets them otherwise, or the operator has asked to drop them.
    pub lost: Vec<String>,
}

/// What `live` has beyond what the `last` bundle gave is the user's.
pub fn merge(bundle: &Value, live: &Value, last: &Value, keep: bool) -> Merged {
    let mut merged = Merged::default();
    let mut values = bundle.as_object().cloned().unwrap_or_default();
    merged.add(&mut values, live, last, "", keep);
    Merged { values: Value::Object(values), ..merged }
}

impl Merged {
    fn add(
        &mut self,
        values: &mut Map<String, Value>,
        live: &Value,
        last: &Value,
        at: &str,
        keep: bool,
    ) {
        for (key, own) in live.as_object().into_iter().flatten() {
            let path = format!("{at}{key}");
            let is_branch = own.as_object().is_some_and(|map| !map.is_empty());
            match values.get_mut(key) {
                _ if last.get(key) == Some(own) => {}
                Some(given) if given == own => {}
                Some(Value::Object(below)) if own.is_object() => {
                    self.add(below, own, &last[key], &format!("{path}."), keep)
                }
                None if is_branch => {
                    let mut below = Map::new();
                    self.add(&mut below, own, &last[key], &format!("{path}."), keep);
                    values.extend((!below.is_empty()).then(|| (key.clone(), below.into())));
                }
                None if keep => {
                    values.insert(key.clone(), own.clone());
                    self.kept.push(path);
                }
                _ => self.lost.push(path),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_users_values_stay_and_an_earlier_bundles_go() {
        let last = json!({"old": 1, "web": {"old": 1}, "tag": 1});
        let live =
            json!({"old": 1, "web": {"old": 1, "mine": [1]}, "tag": 1, "size": 3, "off": null});
        let bundle = json!({"tag": 2, "size": 2});
        let merged = merge(&bundle, &live, &last, true);
        assert_eq!(merged.values, json!({"tag": 2, "size": 2, "web": {"mine": [1]}, "off": null}));
        assert_eq!(
            (merged.kept.join(" "), merged.lost.join(" ")),
            ("off web.mine".into(), "size".into())
        );

        let reset = merge(&bundle, &live, &last, false);
        assert_eq!((reset.values, reset.lost.join(" ")), (bundle, "off size web.mine".into()));
    }
}

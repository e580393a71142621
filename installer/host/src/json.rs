//! Reading and changing JSON of any shape. A place is a JSON pointer, or a list of keys.

use serde_json::{Value, json};

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The list at a JSON pointer, or an empty one.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// Removes these keys from the mapping at a JSON pointer.
pub fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// The value under these keys, or `Null`.
pub fn get<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[key])
}

/// Setting `Null` removes the field, and any mapping that this leaves empty.
pub fn set(object: &mut Value, path: &[&str], value: Value) {
    match (path, value.is_null()) {
        ([], _) => *object = value,
        ([key, rest @ ..], false) => set(&mut object[key], rest, value),
        ([key, rest @ ..], true) => {
            let Some(fields) = object.as_object_mut() else { return };
            let Some(field) = fields.get_mut(*key) else { return };
            set(field, rest, value);
            if field.is_null() || *field == json!({}) {
                fields.remove(*key);
            }
        }
    }
}

pub fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    set(to, path, get(from, path).clone());
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

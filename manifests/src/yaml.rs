//! YAML as kubectl and Helm read it, which is YAML 1.1: `0644` is octal, and `no` is false.

mod dialect;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_saphyr::{DuplicateKeyPolicy, Options};

use crate::{Error, Result, redact, text};

/// The size over which text is not taken for manifests, values or a chart repository's index.
pub const MAX_SIZE: u64 = 64 << 20;

/// How unquoted scalars get their type.
pub(crate) fn scalars() -> Options {
    serde_saphyr::options! { legacy_octal_numbers: true, allow_numeric_underscores: true }
}

/// Every document that is not empty. An error names the line and does not show it, as it may be a Secret's.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    let mut documents = typed::<Value>(bytes)?;
    documents.retain(|document| !document.is_null());
    documents.iter_mut().for_each(make_whole);
    Ok(documents)
}

/// Text that [`documents`] reads back as `value`: YAML, or JSON should that read otherwise.
pub fn to_text(value: &impl serde::Serialize) -> String {
    let mut json = serde_json::to_value(value).expect("every key is a string");
    make_whole(&mut json);
    let reads_back =
        |yaml: &String| documents(yaml.as_bytes()).is_ok_and(|all| all == [json.clone()]);
    serde_saphyr::to_string(value).ok().filter(reads_back).unwrap_or_else(|| format!("{json:#}\n"))
}

/// Lays `upper` over `lower`. A null stays, since it has yet to take out a setting of kubeadm or of a chart.
pub fn merge(lower: &mut Map<String, Value>, upper: Map<String, Value>) {
    for (key, value) in upper {
        match (lower.get_mut(&key), value) {
            (Some(Value::Object(lower)), Value::Object(upper)) => merge(lower, upper),
            (_, value) => drop(lower.insert(key, value)),
        }
    }
}

/// Go writes `1e3` and `2.0` without a fraction, so a field for an integer takes them.
fn make_whole(value: &mut Value) {
    let is_whole = |number: &f64| number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Object(fields) => fields.values_mut().for_each(make_whole),
        _ if value.is_f64() => {
            if let Some(number) = value.as_f64().filter(is_whole) {
                *value = (number as i64).into();
            }
        }
        _ => {}
    }
}

/// Like [`documents`], for a known shape.
pub fn typed<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<T>> {
    // Files that were joined have a byte order mark each.
    let text = text::decode(bytes)?.replace("\n\u{feff}", "\n");
    parse(&text).or_else(|error| match dialect::json_stream(&text) {
        Some(documents) => documents,
        None => dialect::respell(&text).map_or(Err(error), |text| parse(&text)),
    })
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    let mut options = scalars();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    // What aliases may expand to grows with the text, so that a few lines cannot take seconds.
    let replayed = &mut options.alias_limits.max_total_replayed_events;
    *replayed = (*replayed).min(10_000 + 16 * text.len());
    // The CRDs of an operator are far over the parser's own limits.
    options.budget = serde_saphyr::budget! {
        max_events: 20_000_000,
        max_nodes: 10_000_000,
        max_documents: 100_000,
        max_depth: 100,
        enforce_alias_anchor_ratio: false,
    };
    serde_saphyr::from_str_multiple_with_options(text, options).map_err(|cause| {
        let line = cause.location().map_or(1, |location| location.line());
        Error::usage(format!("line {line}: {}", redact::yaml_cause(&cause)))
    })
}

//! `${sealift.NAME}`, which only the installer can fill in.

use sealift_manifests::addon::ClusterValue;
use sealift_manifests::{Error, Result, text};
use serde_json::Value;

const OPENING: &str = "${sealift.";

/// What stands in during a build. Each has the form that a chart's schema may demand, and no
/// name or address among them can be a real one.
fn sample(value: ClusterValue) -> &'static str {
    match value {
        ClusterValue::PodSubnet => "198.18.0.0/16",
        ClusterValue::ServiceSubnet => "198.19.0.0/16",
        ClusterValue::DnsDomain => "cluster.sealift.invalid",
        ClusterValue::DnsAddress => "198.19.0.10",
        ClusterValue::ApiHost => "api.sealift.invalid",
        ClusterValue::ApiPort => "64431",
        ClusterValue::ImageRepository => "images.sealift.invalid",
    }
}

/// Fails if `value` has a placeholder that the installer would leave as it is.
pub fn check(value: &Value) -> Result<()> {
    match value {
        Value::String(text) => check_text(text),
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Object(fields) => {
            fields.iter().try_for_each(|(key, value)| check_text(key).and_then(|()| check(value)))
        }
        _ => Ok(()),
    }
}

fn check_text(text: &str) -> Result<()> {
    let known = ClusterValue::ALL.map(ClusterValue::placeholder);
    let mut found = text.match_indices(OPENING).map(|(start, _)| &text[start..]);
    let Some(rest) = found.find(|rest| !known.iter().any(|own| rest.starts_with(own))) else {
        return Ok(());
    };
    let name = rest[OPENING.len()..].chars().take_while(char::is_ascii_alphanumeric).take(40);
    Err(Error::usage(format!("{OPENING}{}}} is not a known placeholder", String::from_iter(name)))
        .hint(format!("use one of {}", text::list(known))))
}

/// `text` with a sample for each placeholder.
fn fill(text: &str) -> String {
    let replace =
        |text: String, value: ClusterValue| text.replace(value.placeholder(), sample(value));
    if text.contains(OPENING) {
        ClusterValue::ALL.into_iter().fold(text.into(), replace)
    } else {
        text.into()
    }
}

/// Undoes [`fill`].
pub fn restore(text: &str) -> String {
    ClusterValue::ALL.into_iter().fold(text.into(), |text: String, value| {
        // The port's few digits could be part of any digest.
        if value == ClusterValue::ApiPort {
            text
        } else {
            text.replace(sample(value), value.placeholder())
        }
    })
}

/// `value` with a sample for each placeholder.
pub fn with_samples(value: &Value) -> Value {
    match value {
        Value::String(text) => fill(text).into(),
        Value::Array(items) => items.iter().map(with_samples).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (fill(key), with_samples(value))).collect()
        }
        other => other.clone(),
    }
}

/// Whether `value` has any placeholder.
pub fn is_in(value: &Value) -> bool {
    value.to_string().contains(OPENING)
}

/// Fails if what a chart rendered has a placeholder, which then came from the chart itself.
pub fn absent(object: &Value) -> Result<()> {
    if !is_in(object) {
        return Ok(());
    }
    Err(Error::usage(format!("the chart itself has a placeholder, {OPENING}...}}"))
        .hint("pass it in through the addon's `values`: only those are filled in"))
}

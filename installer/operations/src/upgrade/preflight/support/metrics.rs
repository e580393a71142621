//! The API server's metrics, in Prometheus's text form.

use std::collections::BTreeMap;

/// The labels and the value of each sample of one metric. No label that is read holds a comma.
pub fn samples<'a>(
    metrics: &'a str,
    name: &'a str,
) -> impl Iterator<Item = (BTreeMap<&'a str, &'a str>, f64)> {
    metrics.lines().filter_map(move |line| {
        let (labels, value) = line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} ")?;
        let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
        let labels = pairs.map(|(key, value)| (key, value.trim_matches('"'))).collect();
        Some((labels, value.trim().parse().ok()?))
    })
}

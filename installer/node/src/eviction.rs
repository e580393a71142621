//! How much free space the kubelet wants before it evicts pods.

use sealift_host::Host;
use serde_json::Value;

use crate::dry_run;

/// The kubelet's signals for its own filesystem and for the runtime's, with their defaults.
pub const SIGNALS: [(&str, &str); 2] = [("nodefs.available", "10%"), ("imagefs.available", "15%")];

/// The free bytes below which the kubelet would evict, if it watched a filesystem of this size.
pub fn eviction_reserve(host: &Host, size: u64) -> u64 {
    let config = dry_run::used_kubelet_config(host).unwrap_or_default();
    let [own, images] = SIGNALS.map(|(signal, it)| eviction_point(&config, signal, it, size));
    own.max(images)
}

/// The free bytes below which the kubelet evicts. Setting one signal switches the others' defaults off.
pub fn eviction_point(config: &Value, signal: &str, default: &str, size: u64) -> u64 {
    let hard = &config["evictionHard"];
    let has_default = hard.is_null() || config["mergeDefaultEvictionSettings"] == true;
    let threshold = hard[signal].as_str().unwrap_or(if has_default { default } else { "0" });
    let (number, unit) = threshold.split_at(
        threshold.find(|c: char| c != '.' && !c.is_ascii_digit()).unwrap_or(threshold.len()),
    );
    let unit = match unit {
        // The kubelet takes 100% for "never".
        "%" if number == "100" => 0.0,
        "%" => size as f64 / 100.0,
        _ => {
            let power = ['K', 'M', 'G', 'T']
                .iter()
                .position(|prefix| unit.to_uppercase().starts_with(*prefix));
            f64::powi(
                if unit.ends_with('i') { 1024.0 } else { 1000.0 },
                power.map_or(0, |index| index as i32 + 1),
            )
        }
    };
    (number.parse().unwrap_or(0.0) * unit) as u64
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn eviction_points_follow_the_kubelets_configuration() {
        let point = |hard| eviction_point(&json!({"evictionHard": hard}), "a", "10%", 5000);
        assert_eq!(point(json!(null)), 500);
        assert_eq!(point(json!({"b": "5%"})), 0);
        assert_eq!(point(json!({"a": "100%"})), 0);
        assert_eq!(point(json!({"a": "1.5Gi"})), 3 << 29);
    }
}

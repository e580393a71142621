//! Guards against a `kubeadm-flags.env` with no flag in it. That is valid for the kubelet, and kubeadm
//! 1.35 leaves one itself, but kubeadm 1.34 and 1.35.0 fail on it after the control plane is upgraded.

use sealift_host::Host;
use sealift_manifests::{Result, Version};

use super::{FLAGS, Unit};

const VARIABLE: &str = "KUBELET_KUBEADM_ARGS=";
const READ_FROM: Version = Version::new(1, 34, 0);

/// While `kubeadm` runs, the file on `files` has a flag. It repeats one that the kubelet of `node` gets
/// anyway, so it has no effect, even if a power cut leaves it there.
pub fn never_empty<T>(
    node: &Host,
    files: &Host,
    version: Version,
    kubeadm: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let before = files.read_if_exists(FLAGS)?;
    if version < READ_FROM || !is_empty(before.as_deref().unwrap_or_default()) {
        return kubeadm();
    }
    let unit = Unit::read(node)?;
    let Some(config) = unit.flag("config") else { return kubeadm() };
    files.write(FLAGS, 0o644, format!("{VARIABLE}\"--config={config}\"\n"))?;
    let outcome = kubeadm();
    let restored = before.map_or_else(|| files.remove(FLAGS), |it| files.write(FLAGS, 0o644, it));
    outcome.and_then(|value| restored.map(|()| value))
}

fn is_empty(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    let value = text.trim().trim_start_matches(VARIABLE);
    value.chars().all(|c| c.is_whitespace() || "\"'".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_empty_only_if_nothing_in_it_could_be_lost() {
        for empty in ["", "KUBELET_KUBEADM_ARGS=", "KUBELET_KUBEADM_ARGS=\" \"\r\n"] {
            assert!(is_empty(empty.as_bytes()), "{empty}");
        }
        for other in ["KUBELET_KUBEADM_ARGS=--v=2", "KUBELET_KUBEADM_ARGS=\"\"\nA=1"] {
            assert!(!is_empty(other.as_bytes()), "{other}");
        }
    }
}

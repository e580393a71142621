//! CycloneDX 1.6 in JSON, as far as a bundle needs it. No clock or chance goes into it.

use std::collections::{BTreeMap, BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sealift_manifests::Digest;
use serde_json::{Value, json};

/// What a package URL escapes.
const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');
const ROOT: &str = "bundle";

#[derive(Default)]
pub struct Component {
    /// CycloneDX's `type`.
    pub kind: &'static str,
    pub name: String,
    pub version: Option<String>,
    /// Also its identity: a component that comes again is listed once.
    pub purl: String,
    pub digest: Option<Digest>,
    /// An SPDX expression.
    pub license: Option<String>,
    /// Each name gets `sealift:` in front.
    pub properties: BTreeSet<(&'static str, String)>,
}

#[derive(Default)]
pub struct Document {
    components: BTreeMap<String, Component>,
    dependencies: BTreeMap<String, BTreeSet<String>>,
}

/// `pkg:TYPE/NAMESPACE/NAME@VERSION?KEY=VALUE`, without the qualifiers that are empty.
pub fn purl(path: &[&str], version: Option<&str>, qualifiers: &[(&str, &str)]) -> String {
    let escape = |text| utf8_percent_encode(text, RESERVED).to_string();
    let mut purl = format!("pkg:{}", Vec::from_iter(path.iter().copied().map(escape)).join("/"));
    purl.extend(version.map(|version| format!("@{}", escape(version))));
    let sorted = BTreeSet::from_iter(qualifiers.iter().filter(|(_, value)| !value.is_empty()));
    for (index, (key, value)) in sorted.into_iter().enumerate() {
        purl += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, escape(value));
    }
    purl
}

impl Document {
    /// Adds a part of the component `whole`, or else of the bundle, and gives its reference.
    pub fn add(&mut self, whole: Option<&str>, mut component: Component) -> String {
        // Two repositories may publish different packages under one name and version.
        let digest = component.digest.map(|digest| format!("#{}", &digest.hex()[..16]));
        let reference = component.purl.clone() + &digest.unwrap_or_default();
        if let Some(earlier) = self.components.remove(&reference) {
            component.properties.extend(earlier.properties);
        }
        self.components.insert(reference.clone(), component);
        let parts = self.dependencies.entry(whole.unwrap_or(ROOT).to_owned()).or_default();
        parts.insert(reference.clone());
        reference
    }

    pub fn to_bytes(&self, name: &str, version: &str) -> Vec<u8> {
        let components = self.components.iter().map(|(reference, own)| own.to_json(reference));
        let dependencies = (self.dependencies.iter())
            .map(|(reference, parts)| json!({"ref": reference, "dependsOn": parts}));
        let sealift =
            json!({"type": "application", "name": "sealift", "version": env!("CARGO_PKG_VERSION")});
        let mut document = json!({
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
            "version": 1,
            "metadata": {
                "tools": {"components": [sealift]},
                "component": {"type": "application", "bom-ref": ROOT, "name": name, "version": version},
            },
            "components": Value::from_iter(components),
            "dependencies": Value::from_iter(dependencies),
        });
        document["serialNumber"] = serial_number(Digest::of(document.to_string())).into();
        format!("{document:#}\n").into()
    }
}

impl Component {
    fn to_json(&self, reference: &str) -> Value {
        let mut json =
            json!({"bom-ref": reference, "type": self.kind, "name": self.name, "purl": self.purl});
        if let Some(version) = &self.version {
            json["version"] = json!(version);
        }
        if let Some(digest) = self.digest {
            json["hashes"] = json!([{"alg": "SHA-256", "content": digest.hex()}]);
        }
        if let Some(license) = &self.license {
            json["licenses"] = json!([{"expression": license}]);
        }
        if !self.properties.is_empty() {
            json["properties"] = (self.properties.iter())
                .map(|(name, value)| json!({"name": format!("sealift:{name}"), "value": value}))
                .collect();
        }
        json
    }
}

/// A UUID of version 8, whose bits are the maker's to choose.
fn serial_number(content: Digest) -> String {
    let hex = content.hex();
    let (a, b, c, d, e) = (&hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30]);
    format!("urn:uuid:{a}-{b}-8{c}-8{d}-{e}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_url_is_escaped_and_in_canonical_order() {
        let qualifiers = [("distro", "debian-13"), ("epoch", ""), ("arch", "a&b/c")];
        assert_eq!(
            purl(&["deb", "debian", "libstdc++6"], Some("1:2.0~rc+b1"), &qualifiers),
            "pkg:deb/debian/libstdc%2B%2B6@1:2.0~rc%2Bb1?arch=a%26b%2Fc&distro=debian-13"
        );
    }
}

//! An entry of `patches`: as in a kustomization, or just a path, or just the patch.

use serde_json::{Map, Value};

use super::entry::is_yaml;

/// A strategic merge patch or a JSON patch.
#[derive(Debug, Clone)]
pub enum Patch {
    /// In a file, with kustomize's `target` and `options` if it has them.
    File { path: String, settings: Map<String, Value> },
    /// In the spec, as YAML in a string or as a structure.
    Inline { patch: Value, settings: Map<String, Value> },
}

impl Patch {
    pub(super) fn list(entries: Option<Vec<Value>>) -> Result<Vec<Self>, String> {
        let numbered = entries.into_iter().flatten().zip(1..);
        numbered
            .map(|(entry, number)| {
                Self::new(entry).map_err(|cause| format!("patch {number} {cause}"))
            })
            .collect()
    }

    fn new(entry: Value) -> Result<Self, String> {
        let mut settings = match entry {
            Value::String(text) if is_yaml(&text) || text.contains('{') => {
                return Ok(Self::Inline { patch: text.into(), settings: Map::new() });
            }
            Value::String(path) => return Ok(Self::File { path, settings: Map::new() }),
            Value::Object(entry) => entry,
            _ => return Err("must be a path or a mapping".into()),
        };
        let (path, patch) = (settings.remove("path"), settings.remove("patch"));
        let unknown = settings.keys().find(|key| !["target", "options"].contains(&key.as_str()));
        match (path, patch, unknown) {
            (None, None, Some(_)) if !settings.contains_key("target") => {
                Ok(Self::Inline { patch: settings.into(), settings: Map::new() })
            }
            (_, _, Some(key)) => {
                Err(format!("has `{key}`, but takes only path, patch, target and options"))
            }
            (Some(Value::String(path)), None, None) => Ok(Self::File { path, settings }),
            (None, Some(patch), None) => Ok(Self::Inline { patch, settings }),
            _ => Err("needs either `path` or `patch`".into()),
        }
    }

    /// Its `target` and `options`.
    pub fn settings(&self) -> &Map<String, Value> {
        let (Self::File { settings, .. } | Self::Inline { settings, .. }) = self;
        settings
    }
}

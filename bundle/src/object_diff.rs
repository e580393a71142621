//! The changed lines of a document, as YAML. Guards against a secret among them.

use serde_json::{Value, json};

use crate::line_diff;
use crate::redact::{self, Redactor};

/// YAML escapes it, so no line has it of its own.
const MARK: &str = "\0";

/// A unified diff. Of a Secret it shows only which keys have changed; of anything else, no value
/// whose name or shape is that of a secret.
pub fn unified(mut old: Option<Value>, mut new: Option<Value>, is_secret: bool) -> String {
    let redactor = Redactor::knowing_by_name(old.iter().chain(&new));
    if is_secret {
        hide(&mut old, &mut new);
    }
    let yaml = |object: Option<Value>| {
        let unfolded = || serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        let text = object.map(|it| {
            serde_saphyr::to_string_with_options(&it, unfolded())
                .unwrap_or_else(|_| format!("{it:#}\n"))
        });
        mark_secret_blocks(&text.unwrap_or_default())
    };
    let diff = line_diff::unified(&yaml(old), &yaml(new), 2);
    let shown = |line: &str| match line.split_once(MARK) {
        Some((indent, _)) => format!("{indent}(hidden)\n"),
        None => format!("{line}\n"),
    };
    let diff = String::from_iter(diff.lines().map(shown));
    if is_secret { diff } else { redactor.text(&diff) }
}

/// A hunk may lack the line that names a value of several lines, so those are marked beforehand.
fn mark_secret_blocks(yaml: &str) -> String {
    let (mut marked, mut opened_at) = (String::new(), None);
    for line in yaml.lines() {
        let (indent, rest) = line.split_at(line.len() - line.trim_start().len());
        if rest.is_empty() || opened_at.is_some_and(|it| indent.len() > it) {
            let mark = if rest.is_empty() { "" } else { MARK };
            marked.extend([indent, mark, rest, "\n"]);
        } else {
            opened_at = redact::opens_a_secret_block(line);
            marked.extend([line, "\n"]);
        }
    }
    marked
}

fn hide(old: &mut Option<Value>, new: &mut Option<Value>) {
    let before = old.clone().unwrap_or_default();
    for secret in [old, new].into_iter().flatten() {
        for field in ["data", "stringData"] {
            match secret.get_mut(field) {
                Some(Value::Object(values)) => values.iter_mut().for_each(|(key, value)| {
                    let is_changed = before[field].get(key).is_some_and(|old| old != value);
                    *value = json!(if is_changed { "(hidden, changed)" } else { "(hidden)" });
                }),
                Some(other) => *other = json!("(hidden)"),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_shown_and_a_password_of_several_lines_is_not() {
        let object = |switch: bool, last: &str| {
            let password = format!("1\n2\n3\n4\n{last}\n");
            let file = format!("db:\n  password: |\n    {last}\n  port: 5\n");
            let data = json!({"file": file, "password": password});
            Some(json!({"automountServiceAccountToken": switch, "data": data}))
        };
        let diff = unified(object(false, "hunter-old"), object(true, "hunter-new"), false);
        assert!(diff.contains("+automountServiceAccountToken: true"), "{diff}");
        assert!(!diff.contains("hunter") && diff.contains("port: 5"), "{diff}");
        let is_changed = |line: &&str| line.starts_with('+') && line.ends_with("(hidden)");
        assert_eq!(diff.lines().filter(is_changed).count(), 2, "{diff}");
    }
}

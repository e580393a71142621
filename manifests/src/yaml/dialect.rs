//! What kubectl reads although the YAML specification forbids it.

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle};

use crate::{Error, Result};

/// How much text may be scanned again. Each fault of syntax takes another pass.
const MAX_RESCANNED: usize = 16 << 20;

/// The objects of a text that is only JSON, one after another, as `jq` prints them.
pub fn json_stream<T: DeserializeOwned>(text: &str) -> Option<Result<Vec<T>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let first = text.trim_start().starts_with('{').then(|| stream.next()?.ok())??;
    let rest = text[stream.byte_offset()..].trim_start();
    // serde_json's own message may quote the text.
    let refusal = |cause: serde_json::Error| {
        Error::usage(format!("line {}: it is not valid JSON", cause.line()))
    };
    (rest.is_empty() || rest.starts_with('{'))
        .then(|| [Ok(first)].into_iter().chain(stream).collect::<Result<_, _>>().map_err(refusal))
}

/// Valid YAML with the same lines, and the meaning that kubectl gives `text`, if that differs.
pub fn respell(original: &str) -> Option<String> {
    let mut text = original.replace("\n---#", "\n--- #");
    for _ in 0..(MAX_RESCANNED / text.len().max(1)).clamp(2, 1000) {
        let (edits, is_whole) = scan(&text);
        let (mut edited, mut copied) = (String::with_capacity(text.len()), 0);
        for Edit { start, length, new } in edits {
            edited.extend([text.get(copied..start)?, &new]);
            copied = start + length;
        }
        text = edited + text.get(copied..)?;
        if is_whole {
            break;
        }
    }
    Some(text).filter(|text| text != original)
}

struct Edit {
    start: usize,
    length: usize,
    new: String,
}

/// The edits up to the first fault of syntax, and whether no further pass would find more.
fn scan(text: &str) -> (Vec<Edit>, bool) {
    let mut edits = Vec::new();
    for event in Parser::new_from_str(text) {
        match event {
            Ok((
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. },
                span,
            )) => {
                let edit = |(range, new): (std::ops::Range<usize>, _)| Edit {
                    start: range.start,
                    length: range.len(),
                    new,
                };
                edits.extend(span.byte_range().zip(out_of_range(&value)).map(edit));
            }
            Ok(_) => {}
            Err(fault) => {
                let edit = fault.marker().byte_offset().and_then(|at| mend(fault.kind(), text, at));
                let is_last = edit.is_none();
                edits.extend(edit);
                return (edits, is_last);
            }
        }
    }
    (edits, true)
}

/// Go takes a decimal beyond 64 bits for a float, and any other number that it cannot hold, such
/// as the commit `8e56789`, for text.
fn out_of_range(scalar: &str) -> Option<String> {
    let digits = scalar.strip_prefix(['-', '+']).unwrap_or(scalar);
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let is_too_long = |digits: &str, radix| {
        !digits.is_empty()
            && digits.chars().all(|c| c.is_digit(radix))
            && u64::from_str_radix(digits, radix).is_err()
    };
    if scalar.parse().is_ok_and(f64::is_infinite)
        || digits.strip_prefix("0x").is_some_and(|hex| is_too_long(hex, 16))
    {
        return Some(format!("'{scalar}'"));
    }
    is_too_long(digits, 10).then(|| format!("{scalar}.0"))
}

fn mend(fault: &ErrorKind, text: &str, at: usize) -> Option<Edit> {
    let (start, length, new) = match fault {
        // "a"#comment
        ErrorKind::CommentNotSeparated => (at, 0, " "),
        // [cat, -]
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => (at, 1, "'-'"),
        // "it\'s". The fault is at the start of the string.
        ErrorKind::UnknownQuotedScalarEscape => {
            let mut rest = text.get(at..)?.char_indices().skip(1);
            loop {
                match rest.next()? {
                    (_, '"') => return None,
                    (offset, '\\') if rest.next()?.1 == '\'' => break (at + offset, 1, ""),
                    _ => {}
                }
            }
        }
        _ => return None,
    };
    Some(Edit { start, length, new: new.to_owned() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::yaml::documents;

    /// The values are those that `kubectl label --local -o json` prints.
    #[test]
    fn what_kubectl_reads_has_the_same_meaning_here() {
        for (text, expected) in [
            ("é: [8e56789, -1.5e999, 1e3]", json!([{"é": ["8e56789", "-1.5e999", 1000]}])),
            ("a: 18446744073709551616", json!([{"a": 18446744073709551616.0}])),
            ("a: 0xFFFFFFFFFFFFFFFFFF", json!([{"a": "0xFFFFFFFFFFFFFFFFFF"}])),
            ("a: |\n  8e56789\nb: 8e56789", json!([{"a": "8e56789\n", "b": "8e56789"}])),
            ("a: [cat, -]\nb: [-, -x]", json!([{"a": ["cat", "-"], "b": ["-", "-x"]}])),
            ("a: \"é\"#c\nb: |#c\n  x\n", json!([{"a": "é", "b": "x\n"}])),
            (r#"a: "\\' it\'s \"x\"""#, json!([{"a": r#"\' it's "x""#}])),
            ("a: 1\n---# c\nb: 2", json!([{"a": 1}, {"b": 2}])),
            ("\u{feff}a: 1\n---\n\u{feff}# c\nb: 2", json!([{"a": 1}, {"b": 2}])),
            (
                "{\"a\": 1.0}\n{\"b\": 2}{\"c\": \"\x7f\"}",
                json!([{"a": 1}, {"b": 2}, {"c": "\x7f"}]),
            ),
        ] {
            assert_eq!(documents(text.as_bytes()).map(|all| json!(all)), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_kubectl_refuses_is_refused_by_its_line() {
        for text in ["a: [-]\nb: .inf", "a: 8e56789\nb: \"\\q\"", "{\"a\": 1}\n{\"b\": }"] {
            let error = documents(text.as_bytes()).unwrap_err();
            assert!(error.message.starts_with("line 2"), "{text}: {error}");
        }
    }
}

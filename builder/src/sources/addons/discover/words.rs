//! Splits a command line, a script or a configuration file of any format into words.

const SEPARATORS: &str = "\"'`,;=()[]{}<>|\\";

/// Each word, after the flag or key that is right before it. That is empty if there is none.
pub fn of(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_separator = |c: char| c.is_whitespace() || SEPARATORS.contains(c);
    let (mut rest, mut previous, mut has_colon) = (text, "", false);
    std::iter::from_fn(move || {
        loop {
            let (gap, after) = rest.split_at(rest.find(|c| !is_separator(c))?);
            let word;
            (word, rest) = after.split_at(after.find(is_separator).unwrap_or(after.len()));
            // As in `"image": "nginx"`.
            if word == ":" {
                has_colon = true;
                continue;
            }
            let assigns = has_colon
                || previous.ends_with(':')
                || previous.starts_with('-')
                || gap.contains('=');
            let is_key = assigns && !gap.contains([',', ';', '\n', '}', ')']);
            let key = if is_key { previous.trim_end_matches(':') } else { "" };
            (previous, has_colon) = (word, false);
            return Some((key, word.trim_start_matches("docker://").trim_end_matches('.')));
        }
    })
}

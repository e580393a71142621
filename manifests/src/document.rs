//! Errors in the YAML files that users edit: each names its line and shows it, and never a password.

use serde::de::DeserializeOwned;
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

use crate::{Error, Result, text};

/// The text of one file.
pub(crate) struct Document(String);

impl Document {
    pub(crate) fn new(bytes: &[u8]) -> Result<Self> {
        text::decode(bytes).map(Self)
    }

    pub(crate) fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        if self.0.trim().is_empty() {
            return Err(Error::usage("the file is empty"));
        }
        let mut options = crate::yaml::scalars();
        // A lock or an inventory with many packages is over the parser's own limits. Without
        // aliases, whose limits stay, no file has more nodes than bytes.
        let most = self.0.len().max(250_000);
        options.budget = serde_saphyr::budget! { max_nodes: most, max_events: 4 * most };
        serde_saphyr::from_str_with_options(&self.0, options).map_err(|cause| {
            let line = cause.location().map_or(1, |location| location.line());
            let near = near_word(cause.without_snippet());
            let mut cause = UserMessageFormatter.format_message(cause.without_snippet());
            if let Some((near, (unknown, _))) = near.zip(cause.split_once(", expected ")) {
                cause = format!("{unknown}: did you mean `{near}`?").into();
            }
            // It comes with text copied from a web page, and cannot be seen.
            if let Some(index) = self.0.lines().position(|line| line.contains('\u{a0}')) {
                let remark = format!(
                    " (line {} has a no-break space, which YAML does not take for a space)",
                    index + 1
                );
                cause.to_mut().push_str(&remark);
            }
            self.error(line, &cause)
        })
    }

    pub(crate) fn error(&self, line: u64, cause: &str) -> Error {
        let source = self.0.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
        // No document has such a key, so whoever writes one is about to see that line.
        let source = match source.to_ascii_lowercase().find("password:") {
            Some(at) => format!("{} ***", &source[..at + "password:".len()]),
            None => source.to_owned(),
        };
        let source: String = hide_passwords(&source).chars().take(200).collect();
        let shown = if source.trim().is_empty() {
            String::new()
        } else {
            format!("\n{line:>5} | {source}")
        };
        Error::usage(format!("line {line}: {}{shown}", hide_passwords(cause)))
    }
}

/// The known key or value that an unknown one is a slip for.
fn near_word(error: &serde_saphyr::Error) -> Option<&'static str> {
    use serde_saphyr::Error::{SerdeUnknownField, SerdeUnknownVariant};
    let (SerdeUnknownField { field: typed, expected, .. }
    | SerdeUnknownVariant { variant: typed, expected, .. }) = error
    else {
        return None;
    };
    let plain = |word: &str| word.to_lowercase().replace(['-', '_'], "");
    let typed = Some(plain(typed)).filter(|typed| typed.len() <= 64)?;
    let slips = expected.iter().map(|known| (strsim::osa_distance(&typed, &plain(known)), *known));
    slips.filter(|(slips, known)| *slips <= known.len().div_ceil(4)).min().map(|(_, known)| known)
}

/// Blanks whatever precedes an `@`, from a URL's scheme or else from the start of the word.
fn hide_passwords(text: &str) -> String {
    let mut signs =
        text.match_indices('@').map(|(at, _)| at).filter(|&at| !text[at..].starts_with("@sha256:"));
    let Some(first) = signs.next() else { return text.to_owned() };
    let last = signs.next_back().unwrap_or(first);
    let before = &text[..first];
    let start = match before.find("://") {
        Some(scheme) => scheme + 3,
        None => before.rfind(' ').map_or(0, |space| space + 1),
    };
    format!("{}***{}", &text[..start], &text[last..])
}

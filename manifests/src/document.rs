//! Errors in the YAML files that users edit: each names its line, and shows what of it is no secret.

use serde::de::DeserializeOwned;

use crate::{Error, Result, redact, text};

/// The sections that have no secret outside an address. Others hold values, patches, flags and logins.
const PUBLIC_SECTIONS: [&str; 9] = [
    "apiVersion",
    "kind",
    "name",
    "version",
    "expires",
    "kubernetes",
    "platforms",
    "images",
    "sources",
];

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
            // Otherwise the line is not what its section takes, so it may be anything.
            let is_value = matches!(cause.without_snippet(), serde_saphyr::Error::Message { .. });
            let mut cause = redact::yaml_cause(&cause);
            if let Some((near, (unknown, _))) = near.zip(cause.split_once(", expected ")) {
                cause = format!("{unknown}: did you mean `{near}`?");
            }
            // It comes with text copied from a web page, and cannot be seen.
            if let Some(index) = self.0.lines().position(|line| line.contains('\u{a0}')) {
                let remark = format!(
                    " (line {} has a no-break space, which YAML does not take for a space)",
                    index + 1
                );
                cause.push_str(&remark);
            }
            self.error_showing(line, &cause, is_value)
        })
    }

    pub(crate) fn error(&self, line: u64, cause: &str) -> Error {
        self.error_showing(line, cause, true)
    }

    fn error_showing(&self, line: u64, cause: &str, with_value: bool) -> Error {
        let index = line.saturating_sub(1) as usize;
        let source = self.0.lines().nth(index).unwrap_or_default();
        let heads = self.0.lines().take(index + 1);
        let section = heads.filter(|line| line.starts_with(char::is_alphabetic)).last();
        let is_public = section.and_then(key_of).is_some_and(|key| PUBLIC_SECTIONS.contains(&key));
        let source = match key_of(source) {
            _ if with_value && is_public => hide_passwords(source),
            Some(key) if source.trim_end().len() > key.len() + 1 => format!("{key}: ..."),
            Some(key) => format!("{key}:"),
            None => String::new(),
        };
        let source: String = source.chars().take(200).collect();
        let shown = if source.trim().is_empty() {
            String::new()
        } else {
            format!("\n{line:>5} | {source}")
        };
        Error::usage(format!("line {line}: {}{shown}", hide_passwords(cause)))
    }
}

/// A line up to the end of its first key, if it begins with one.
fn key_of(line: &str) -> Option<&str> {
    let (key, value) = line.split_once(':')?;
    let name = key.trim_start_matches([' ', '\t', '-', '{']).trim_matches('"');
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    (is_name && value.chars().next().is_none_or(char::is_whitespace)).then_some(key)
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

/// Blanks whatever precedes an `@`, from a URL's scheme or else from the start of the word. Unlike
/// [`redact::message`] alone, it reaches over spaces, since an address that is refused may have some.
fn hide_passwords(text: &str) -> String {
    let mut signs =
        text.match_indices('@').map(|(at, _)| at).filter(|&at| !text[at..].starts_with("@sha256:"));
    let Some(first) = signs.next() else { return redact::message(text) };
    let last = signs.next_back().unwrap_or(first);
    let before = &text[..first];
    let start = match before.find("://") {
        Some(scheme) => scheme + 3,
        None => before.rfind(' ').map_or(0, |space| space + 1),
    };
    redact::message(&format!("{}***{}", &text[..start], &text[last..]))
}

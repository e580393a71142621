//! Guards against a message that quotes a secret along with the input that it is about.

mod complaint;

use serde_saphyr::{MessageFormatter, UserMessageFormatter};

pub use self::complaint::Values;

const KEY_MARK: &str = "PRIVATE KEY-----";

/// `text` without the logins and queries of its addresses, and without any private key.
pub fn message(text: &str) -> String {
    let words = without_keys(text);
    words.split_inclusive(char::is_whitespace).map(|it| without_query(&without_login(it))).collect()
}

/// Whether `text` has a private key in PEM or OpenSSH's format.
pub fn has_key(text: &str) -> bool {
    text.contains(KEY_MARK)
}

/// Whether an address has a user or a password.
pub fn has_login(address: &str) -> bool {
    without_login(address) != address
}

/// What the YAML parser objects to, without the value that it would quote.
pub fn yaml_cause(error: &serde_saphyr::Error) -> String {
    use serde_saphyr::Error::*;
    match error.without_snippet() {
        AliasError { error, .. } => yaml_cause(error),
        SerdeInvalidType { unexpected, expected, .. }
        | SerdeInvalidValue { unexpected, expected, .. } => {
            let kind = unexpected.split(['"', '`']).next().unwrap_or_default().trim();
            format!("unexpected {kind}, expected {expected}")
        }
        NonFiniteFloat { .. } | FloatUnderflow { .. } => {
            "a value reads as a number that is out of range; if it is text, put it in quotes".into()
        }
        UnsupportedTag { .. } => {
            "a value begins with !, which makes it a tag; if it is text, put it in quotes".into()
        }
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}

fn without_keys(text: &str) -> String {
    let (Some(first), Some(last)) = (text.find(KEY_MARK), text.rfind(KEY_MARK)) else {
        return text.to_owned();
    };
    let start = text[..first].rfind("-----BEGIN").unwrap_or(first);
    let is_closed = text[..last].rfind("-----END") > text[..last].rfind("-----BEGIN");
    let end = if is_closed { last + KEY_MARK.len() } else { text.len() };
    format!("{}(a private key, not shown){}", &text[..start], &text[end..])
}

/// An `@` also begins an image's digest, a git ref in a signer's identity, and an email's host.
fn without_login(word: &str) -> String {
    let is_digest =
        |at: usize| ["@sha256:", "@sha512:"].iter().any(|it| word[at..].starts_with(it));
    let Some(at) = word.rmatch_indices('@').map(|(at, _)| at).find(|at| !is_digest(*at)) else {
        return word.to_owned();
    };
    let (login, is_login) = match word[..at].split_once("://") {
        Some((_, login)) => {
            // A password may have a slash, so what precedes that must be a host for it to begin a path.
            let is_host = |host: &str| {
                let port = host.rsplit_once(':').map_or("0", |(_, port)| port);
                !host.contains('@') && port.parse::<u16>().is_ok()
            };
            (login, login.split_once('/').is_none_or(|(host, _)| !is_host(host)))
        }
        None => {
            (word[..at].trim_start_matches(['"', '\'', '`', '(', '[']), word[..at].contains(':'))
        }
    };
    match is_login {
        true => format!("{}***{}", &word[..at - login.len()], &word[at..]),
        false => word.to_owned(),
    }
}

fn without_query(word: &str) -> String {
    let bare = word.trim_end_matches(|c: char| c.is_whitespace() || "\"'`)]},:;.".contains(c));
    match bare.find(['?', '#']).filter(|&at| bare[..at].contains('/') && at + 1 < bare.len()) {
        Some(at) => format!("{}***{}", &word[..=at], &word[bare.len()..]),
        None => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_queries_and_keys_are_taken_out() {
        for (text, shown) in [
            ("get https://me:hunter2@host/a: no", "get https://***@host/a: no"),
            ("\"https://hunter2@host\"", "\"https://***@host\""),
            ("/work/http://me:hun/ter@2@host/a is", "/work/http://***@host/a is"),
            ("read 'me:hunter2@host:5000/a'", "read '***@host:5000/a'"),
            ("https://me:a?b#c@host/a", "https://***@host/a"),
            ("at host/a.yaml?to=a@b&token=hunter2: no", "at host/a.yaml?***: no"),
            ("(https://host/a#hunter2)\nnext", "(https://host/a#***)\nnext"),
            (
                "read -----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY-----: no",
                "read (a private key, not shown): no",
            ),
            ("read -----BEGIN PRIVATE KEY-----\nAAAA", "read (a private key, not shown)"),
        ] {
            assert_eq!(message(text), shown);
        }
    }

    #[test]
    fn images_identities_and_questions_stay() {
        for text in [
            "host:5000/a:1@sha256:abcd",
            "krel-trust@example.com (https://accounts.example.com)",
            "https://git.example:8443/a/b.yaml@refs/tags/v1",
            "a / comes before an @: did you mean `a/b`?",
        ] {
            assert_eq!(message(text), text);
        }
    }

    #[test]
    fn the_parser_does_not_quote_a_value() {
        let errors = [
            serde_saphyr::from_str::<serde_json::Map<_, _>>("a: 12e34567").unwrap_err(),
            serde_saphyr::from_str::<Vec<crate::short::Short<()>>>("[34567]").err().unwrap(),
        ];
        for cause in errors.iter().map(yaml_cause) {
            assert!(cause.contains("expected") || cause.contains("in quotes"), "{cause}");
            assert!(!cause.contains("34567"), "{cause}");
        }
    }
}

//! The order of bundles' versions, which are the user's own text.

use std::cmp::Ordering;

/// In the order that they have at one place: `1.0-rc1`, `1.0`, `1.0+fix`, `1.0.1`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Word(String),
    End,
    Plus,
    /// The count of its digits, and those digits. So no number is too long.
    Number(usize, String),
}

/// Which of two versions is the newer, or `None` if one of them tells nothing of its age.
pub fn compare(a: &str, b: &str) -> Option<Ordering> {
    (has_order(a) && has_order(b)).then(|| parts(a).cmp(&parts(b)))
}

/// False for a version with no number, such as `latest`, and for a commit's hash.
pub fn has_order(version: &str) -> bool {
    let is_hash = version.len() >= 7
        && version.bytes().all(|byte| byte.is_ascii_hexdigit())
        && version.bytes().any(|byte| byte.is_ascii_alphabetic())
        // A date and a letter, as in 20261201a.
        && !(version.len() == 9 && version[..8].bytes().all(|byte| byte.is_ascii_digit()));
    version.bytes().any(|byte| byte.is_ascii_digit()) && !is_hash
}

fn parts(version: &str) -> Vec<Part> {
    let version = version.to_ascii_lowercase();
    let bare =
        version.strip_prefix('v').filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_alphabetic(), *byte == b'+');
    let runs = bare.unwrap_or(&version).as_bytes().chunk_by(|a, b| kind(a) == kind(b));
    let parts = runs.filter_map(|run| {
        let text = String::from_utf8_lossy(run);
        let digits = text.trim_start_matches('0');
        match kind(&run[0]) {
            (true, ..) => Some(Part::Number(digits.len(), digits.to_owned())),
            (_, true, _) => Some(Part::Word(text.to_string())),
            (.., true) => Some(Part::Plus),
            _ => None,
        }
    });
    parts.chain([Part::End]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_rise_as_people_number_them() {
        for rising in [
            "0.9 1.0-alpha 1.0-rc2 1.0-RC10 1.0 1.0+fix1 1.0.1 v1.2 1.10 2",
            "2026.9.30 2026-12-01 2026.12.1-2 2027.01 20270102a 20270102b 99999999999999999999999",
            "release-9 release-10",
            "1.4.0 1.4.0-3-gf00ba12 1.4.0-12-g0abc123 1.4.1",
        ] {
            let versions = Vec::from_iter(rising.split(' ').enumerate());
            for ((i, a), (j, b)) in
                versions.iter().flat_map(|a| versions.iter().map(move |b| (a, b)))
            {
                assert_eq!(compare(a, b), Some(i.cmp(j)), "{a} and {b}");
            }
        }
        assert_eq!(compare("v1.02", "1-2"), Some(Ordering::Equal));
    }

    #[test]
    fn a_word_or_a_hash_has_no_order() {
        for version in ["latest", "3f9c2ab", "0123456789abcdef0123456789abcdef01234567"] {
            assert_eq!((compare(version, "1"), compare("1", version)), (None, None));
        }
    }
}

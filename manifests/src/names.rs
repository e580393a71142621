//! The forms that a name must have before it goes into a path, a command or a Kubernetes object.

/// Whether `text` begins with a letter or digit, and has only those and `others`.
pub fn is_word(text: &str, others: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// The name or version of a bundle, an addon or a cluster.
pub fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, "._+-")
}

/// The name or version of a deb or an rpm, or the name of a system.
pub fn is_package_word(text: &str) -> bool {
    is_word(text, "._+-:~^")
}

pub fn is_dns_label(text: &str, limit: usize) -> bool {
    (1..=limit).contains(&text.len())
        && text.trim_matches('-') == text
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

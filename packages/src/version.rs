//! The order of versions, as dpkg and rpm have it.

use std::cmp::Ordering;

use sealift_manifests::packages::Format;

/// Orders two versions of the form `[EPOCH:]VERSION[-RELEASE]`.
pub fn compare(format: Format, a: &str, b: &str) -> Ordering {
    let (a, b) = (Parts::of(a), Parts::of(b));
    a.compare_without_release(format, &b).then_with(|| match (format, a.release, b.release) {
        // To rpm no release is before any, and to dpkg it is 0.
        (Format::Rpm, None, _) | (Format::Rpm, _, None) => a.release.cmp(&b.release),
        _ => compare_part(format, a.release.unwrap_or(""), b.release.unwrap_or("")),
    })
}

/// Drops an epoch of 0.
pub(crate) fn normal(version: &str) -> &str {
    version.strip_prefix("0:").filter(|rest| !rest.contains(':')).unwrap_or(version)
}

pub(crate) struct Parts<'a> {
    pub epoch: &'a str,
    pub version: &'a str,
    pub release: Option<&'a str>,
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a str) -> Self {
        let (epoch, rest) = (text.split_once(':'))
            .filter(|(epoch, _)| epoch.bytes().all(|byte| byte.is_ascii_digit()))
            .unwrap_or(("0", text));
        match rest.rsplit_once('-') {
            Some((version, release)) => Self { epoch, version, release: Some(release) },
            None => Self { epoch, version: rest, release: None },
        }
    }

    pub fn compare_without_release(&self, format: Format, other: &Self) -> Ordering {
        compare_numbers(self.epoch.as_bytes(), other.epoch.as_bytes())
            .then_with(|| compare_part(format, self.version, other.version))
    }
}

fn compare_part(format: Format, a: &str, b: &str) -> Ordering {
    match format {
        Format::Deb => compare_as_dpkg(a.as_bytes(), b.as_bytes()),
        Format::Rpm => rpm_version::Evr::new("", a, "").cmp(&rpm_version::Evr::new("", b, "")),
    }
}

/// Runs of other characters and runs of digits take turns.
fn compare_as_dpkg(mut a: &[u8], mut b: &[u8]) -> Ordering {
    fn take<'a>(text: &mut &'a [u8], digits: bool) -> &'a [u8] {
        let length = text.iter().take_while(|byte| byte.is_ascii_digit() == digits).count();
        let run;
        (run, *text) = text.split_at(length);
        run
    }
    // A tilde goes before the end of the run, and letters before all else.
    fn weights(run: &[u8]) -> impl Iterator<Item = i32> {
        let weight = |&byte: &u8| match byte {
            b'~' => -1,
            _ if byte.is_ascii_alphabetic() => i32::from(byte),
            _ => i32::from(byte) + 256,
        };
        run.iter().map(weight).chain([0])
    }
    while !a.is_empty() || !b.is_empty() {
        let order = (weights(take(&mut a, false)).cmp(weights(take(&mut b, false))))
            .then_with(|| compare_numbers(take(&mut a, true), take(&mut b, true)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Of any length.
fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    let [a, b] = [a, b].map(|n| &n[n.iter().take_while(|&&digit| digit == b'0').count()..]);
    a.len().cmp(&b.len()).then(a.cmp(b))
}

//! The manual, for a site that has no other copy.

mod nearest;
mod plain;

use std::fmt;

use schemars::JsonSchema;
use sealift_manifests::{Error, Result, text};
use serde::Serialize;

macro_rules! pages {
    ($($name:literal)*) => {
        &[
            $(($name, include_str!(concat!("../../../docs/", $name, ".md"))),)*
            ("readme", include_str!("../../../README.md")),
        ]
    };
}

/// Each page's name, and its Markdown.
const PAGES: &[(&str, &str)] = pages! {
    "index" "runbook" "preflight" "cluster" "drains" "history" "maintenance" "backups" "new-machines"
    "configuration" "certificates" "coredns-and-kube-proxy" "addons-on-site" "packages-on-site" "agent"
    "ansible" "kubespray" "machine-images" "registries" "media" "size" "keys" "install" "building"
    "addons" "packages" "provenance" "approval" "ci" "scripts" "security" "commands" "bundle-format"
    "comparison" "architecture" "performance" "testing"
};

/// Pages, or parts of them.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Excerpts {
    pub pages: Vec<Excerpt>,
    /// Nothing holds the words as they were given, and these have most of them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approximate: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Excerpt {
    /// What `manual` takes.
    pub name: &'static str,
    pub title: &'static str,
    /// Plain text. The list of pages has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

fn all() -> impl Iterator<Item = (Excerpt, &'static str)> {
    PAGES.iter().map(|&(name, markdown)| {
        let (title, body) = markdown.split_once('\n').unwrap_or_default();
        (Excerpt { name, title: title.trim_start_matches("# "), text: None }, body)
    })
}

pub fn contents() -> Excerpts {
    Excerpts { pages: all().map(|(page, _)| page).collect(), approximate: false }
}

/// The page that `name` is, or is the start of. With `words`, only the paragraphs and rows that
/// hold them, in any case.
pub fn read(name: Option<&str>, words: Option<&str>) -> Result<Excerpts> {
    let start = name.unwrap_or_default().trim_end_matches(".md").to_lowercase();
    let mut pages = Vec::from_iter(all().filter(|(page, _)| page.name.starts_with(&start)));
    if pages.iter().any(|(page, _)| page.name == start) {
        pages.retain(|(page, _)| page.name == start);
    }
    if pages.is_empty() {
        return Err(Error::usage(format!("the manual has no page {start:?}"))
            .hint(format!("give one of {}", text::list(PAGES.iter().map(|page| page.0)))));
    }
    if name.is_some() && pages.len() > 1 {
        return Err(Error::usage(format!("several pages of the manual start with {start:?}"))
            .hint(format!("give one of {}", text::list(pages.iter().map(|(page, _)| page.name)))));
    }
    let is_here = |name: &str| PAGES.iter().any(|page| page.0 == name);
    let blocks = Vec::from_iter(pages.iter().map(|(_, markdown)| plain::blocks(markdown, is_here)));
    let mut texts = Vec::from_iter(blocks.iter().map(|blocks| match words {
        Some(words) => plain::search(blocks, words),
        None => String::from_iter(blocks.iter().map(ToString::to_string)),
    }));
    let unmatched = words.filter(|_| texts.iter().all(String::is_empty));
    if let Some(words) = unmatched {
        texts = nearest::search(&blocks, words);
    }
    let found = pages.into_iter().zip(texts).filter(|(_, text)| !text.is_empty());
    let pages = found.map(|((page, _), text)| Excerpt { text: Some(text), ..page }).collect();
    Ok(Excerpts { pages, approximate: unmatched.is_some() })
}

impl fmt::Display for Excerpts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pages.is_empty() {
            return writeln!(f, "Nothing in the manual holds those words.");
        }
        if self.approximate {
            writeln!(f, "Nothing holds exactly those words. These come nearest.\n")?;
        }
        self.pages.iter().try_for_each(|Excerpt { name, title, text }| match text {
            Some(text) => write!(f, "# {title} (manual {name})\n\n{text}"),
            None => writeln!(f, "{name:24}{title}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_word_of_any_page_is_lost() {
        let links = regex::Regex::new(r"\]\([^)]*\)|<!--.*-->|```\w*").unwrap();
        for (name, markdown) in PAGES {
            let shown = read(Some(name), None).unwrap().to_string();
            let source = links.replace_all(markdown, " ");
            let mut words = source.split(|c: char| !c.is_alphanumeric());
            // A table's first heading is dropped, since its cells are the rows' own headings.
            let first_cells = source.lines().filter_map(|line| line.split('|').nth(1));
            let is_heading = |word: &str| first_cells.clone().any(|cell| cell.contains(word));
            let lost = words.find(|word| !shown.contains(word) && !is_heading(word));
            assert_eq!(lost, None, "{name}");
            assert!(!shown.contains("](") && !shown.contains("|---"), "{name}");
        }
    }

    #[test]
    fn every_link_leads_to_a_page_and_a_heading_that_are_here() {
        let link = regex::Regex::new(r"\]\(((?:\.\./README|[\w-]+)\.md)?(?:#([\w-]+))?\)").unwrap();
        let anchor = |line: &str| {
            let words = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
            Some(words.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', ""))
        };
        let mut broken = Vec::new();
        for (name, markdown) in PAGES.iter().filter(|page| page.0 != "readme") {
            for found in link.captures_iter(markdown) {
                let page = found.get(1).and_then(|it| plain::page_of(it.as_str()));
                let page = page.as_deref().unwrap_or(name);
                let has = |text: &str| {
                    found.get(2).is_none_or(|it| {
                        text.lines().filter_map(anchor).any(|own| own == it.as_str())
                    })
                };
                if !PAGES.iter().any(|(own, text)| *own == page && has(text)) {
                    broken.push(format!("{name}: {}", &found[0]));
                }
            }
        }
        assert_eq!(broken, [""; 0]);
    }

    #[test]
    fn an_error_pasted_whole_finds_its_part_of_the_manual() {
        for (error, wanted) in [
            (
                "[disruption-budgets] the PodDisruptionBudget shop/db allows no eviction: 2 of 3 pods are healthy",
                "disruption-budgets",
            ),
            (
                "error: w1: stage: cannot write /var/lib/sealift/store/v1.34.3/kubelet: No space left on device",
                "Free space",
            ),
            (
                "error: prod 2026.11.1 is older than prod 2026.12.1, which this node has applied",
                "--allow-older",
            ),
            (
                "w2: drain: after 10 min, the pod shop/db-0 is held by the PodDisruptionBudget db, which wants 2 pods healthy",
                "loosen",
            ),
            (
                "error: etcd has 3 members, and one that is restored alone has no quorum",
                "--snapshot",
            ),
        ] {
            let found = read(None, Some(error)).unwrap().to_string();
            assert!(found.contains(wanted) && found.lines().count() < 120, "{error}\n{found}");
        }
    }

    #[test]
    fn a_search_gives_the_row_under_its_heading() {
        let found = read(Some("run"), Some("DISK  full")).unwrap().to_string();
        assert!(found.contains("## Recovery\n\nDisk full\n"), "{found}");
        assert!(found.contains("Free space"), "{found}");
        assert!(!found.contains("Power cut"), "{found}");
        assert!(read(None, Some("xyzzy plugh")).unwrap().pages.is_empty());
        assert!(read(None, Some("add a node")).unwrap().to_string().contains("kubeadm join"));
        assert!(read(Some("c"), None).unwrap_err().hint.unwrap().contains("certificates"));
    }
}

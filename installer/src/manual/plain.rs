//! The manual's Markdown as text for a console: lines that fit it, and a table's rows one below another.

use std::fmt;

use regex::{Captures, Regex};

const WIDTH: usize = 80;

#[derive(Debug)]
pub enum Block {
    Heading(String),
    /// Lines that stay as they are.
    Code(String),
    /// Each part has the start of its first line, and its words.
    Prose(Vec<(String, String)>),
}

/// The page that a link's path leads to.
pub fn page_of(path: &str) -> Option<String> {
    Some(path.rsplit('/').next()?.strip_suffix(".md")?.to_lowercase())
}

/// A link to a page that `is_here` names it.
pub fn blocks(markdown: &str, is_here: impl Fn(&str) -> bool) -> Vec<Block> {
    let link = Regex::new(r"\[([^\]]*)\]\(([^)#]*)[^)]*\)").expect("it is valid");
    let item = Regex::new(r"^ *(-|[0-9]+\.) ").expect("it is valid");
    let unlinked = link.replace_all(markdown, |found: &Captures| {
        match page_of(&found[2]).filter(|page| is_here(page)) {
            Some(page) => format!("{} (manual {page})", &found[1]),
            None => found[1].to_owned(),
        }
    });
    let (mut blocks, mut lines) = (Vec::new(), unlinked.lines().peekable());
    while let Some(line) = lines.next() {
        if line.trim().is_empty() || line.starts_with("<!--") {
            continue;
        } else if line.starts_with('#') {
            blocks.push(Block::Heading(line.into()));
        } else if line.trim_start().starts_with("```") {
            let code = lines.by_ref().take_while(|line| line.trim() != "```");
            blocks.push(Block::Code(code.map(|line| format!("    {line}\n")).collect()));
        } else if line.starts_with("    ") {
            let rest = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("    ")));
            let code = [line].into_iter().chain(rest);
            blocks.push(Block::Code(code.map(|line| format!("{line}\n")).collect()));
        } else if line.starts_with('|') {
            let rows = std::iter::from_fn(|| lines.next_if(|line| line.starts_with('|')));
            blocks.extend(rows.skip(1).map(|cells| row(line, cells)));
        } else {
            let (start, first) = line.split_at(item.find(line).map_or(0, |found| found.end()));
            let goes_on = |line: &&str| {
                !line.trim().is_empty() && !item.is_match(line) && !line.starts_with("```")
            };
            let rest = std::iter::from_fn(|| lines.next_if(goes_on));
            let words = Vec::from_iter([first].into_iter().chain(rest)).join(" ");
            blocks.push(Block::Prose(vec![(start.into(), words)]));
        }
    }
    blocks
}

fn row(headings: &str, row: &str) -> Block {
    let cells = |line: &str| {
        let cell = |cell: &str| cell.trim().replace('\0', "|");
        Vec::from_iter(line.replace("\\|", "\0").split('|').skip(1).map(cell))
    };
    let parts = cells(headings).into_iter().zip(cells(row)).enumerate();
    let parts = parts.filter(|(_, (_, cell))| !cell.is_empty());
    let part = |(at, (heading, cell))| match at {
        0 => (String::new(), cell),
        _ => ("    ".into(), format!("{heading}: {cell}")),
    };
    Block::Prose(parts.map(part).collect())
}

/// The blocks that hold `words`, each under its heading.
pub fn search(blocks: &[Block], words: &str) -> String {
    let plain = |text: &str| {
        Vec::from_iter(text.to_lowercase().replace('`', "").split_whitespace()).join(" ")
    };
    let (words, mut found, mut heading, mut is_wanted) = (plain(words), String::new(), None, false);
    for block in blocks {
        let text = block.to_string();
        if matches!(block, Block::Heading(_)) {
            is_wanted = plain(&text).contains(&words);
            heading = Some(text);
        } else if is_wanted || plain(&text).contains(&words) {
            found.extend(heading.take().into_iter().chain([text]));
        }
    }
    found
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = match self {
            Self::Heading(line) => return writeln!(f, "{line}\n"),
            Self::Code(lines) => return writeln!(f, "{lines}"),
            Self::Prose(parts) => parts,
        };
        for (start, words) in parts {
            let (mut line, mut is_new) = (start.clone(), true);
            for word in words.split_whitespace() {
                if !is_new && line.chars().count() + word.chars().count() >= WIDTH {
                    writeln!(f, "{line}")?;
                    (line, is_new) = (" ".repeat(start.len()), true);
                }
                line.extend([if is_new { "" } else { " " }, word]);
                is_new = false;
            }
            writeln!(f, "{line}")?;
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_lists_and_links_become_text() {
        let long = "word ".repeat(20);
        let markdown = format!(
            "| A | B | C |\n|---|---|---|\n| a\\|b | | [c](here.md#x), [d](gone.md) |\n\n1. {long}\n   end\n2. two\n"
        );
        let blocks = blocks(&markdown, |page| page == "here");
        let shown = String::from_iter(blocks.iter().map(Block::to_string));
        let (first, second) = (long[..15 * 5].trim(), &long[15 * 5..]);
        assert_eq!(
            shown,
            format!("a|b\n    C: c (manual here), d\n\n1. {first}\n   {second}end\n\n2. two\n\n")
        );
    }
}

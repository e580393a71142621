//! Which files a chart may read through `.Files`, as far as its text tells. Guards against leaving
//! one out: Helm gives an empty string for a file that is missing, and no error.

use std::collections::BTreeSet;

use sealift_manifests::text;

/// The text that a chart could pass to `.Files`.
#[derive(Default)]
pub struct Mentions {
    /// Its words, any of which may be a directory's path.
    words: BTreeSet<String>,
    /// The parts of those, any of which may be a file's name.
    names: BTreeSet<String>,
    /// The paths that may be matched with it or put together from it, with `*` for what is not known.
    patterns: BTreeSet<String>,
    /// The patterns that `Glob` is given as they are.
    globs: BTreeSet<String>,
    reads_all: bool,
}

impl Mentions {
    pub fn of(templates: &str, values: &str) -> Self {
        let has = |code: &str| templates.contains(code) || values.contains(code);
        if !has(".Files") {
            return Self::default();
        }
        // In a template, `.env` without quotes is a field.
        let strings = templates.split(['"', '`']).filter(|it| !it.contains(char::is_whitespace));
        let lines = values.lines().filter(|line| !line.trim_start().starts_with('#'));
        let is_gap = |c: char| c.is_whitespace() || "\"'`,[]{}\\".contains(c);
        let words = lines.flat_map(|line| line.split(is_gap));
        let (words, has_glob) = (BTreeSet::from_iter(strings.chain(words)), has(".Glob"));
        let names = words.iter().flat_map(|word| word.split(['/', '{', ',', '}']));
        let globs =
            templates.split(".Glob").skip(1).filter_map(|it| it.trim_start().strip_prefix('"'));
        let actions = templates.split("{{").filter_map(|it| Some(it.split_once("}}")?.0));
        let mut actions =
            actions.map(|it| it.trim_matches(|c: char| c == '-' || c.is_whitespace()));
        Self {
            words: words.iter().map(|word| word.trim_end_matches('/').to_owned()).collect(),
            names: names.map(str::to_owned).collect(),
            patterns: words.iter().filter_map(|word| pattern(word, has_glob)).collect(),
            globs: globs.filter_map(|it| pattern(it.split_once('"')?.0, true)).collect(),
            reads_all: has(".Files.As")
                || actions.any(|it| it.starts_with("range") && it.ends_with(".Files")),
        }
    }

    /// Whether the chart has the last name in `start`, or a pattern for `path`.
    pub fn may_read(&self, path: &str, start: &str) -> bool {
        let in_chart = path.rsplit_once("/charts/").map_or(path, |(_, subchart)| subchart);
        let in_chart = in_chart.split_once('/').map_or(in_chart, |(_, rest)| rest);
        let is_named = start.rsplit('/').next().is_some_and(|name| self.names.contains(name));
        let directory = in_chart.rsplit_once('/').map(|(directory, _)| directory);
        // One without a letter is far more often a regular expression, an RBAC rule or an object's name.
        let is_meant = |pattern: &&String| {
            pattern.contains(char::is_alphanumeric)
                || directory.is_some_and(|it| self.words.contains(it))
        };
        let globs = self.globs.iter().filter(|glob| *glob != "*" || directory.is_none());
        let mut patterns = self.patterns.iter().filter(is_meant).chain(globs);
        self.reads_all || is_named || patterns.any(|it| text::fits(it, in_chart))
    }
}

/// What `word` stands for, if it may be a format, a glob, or the start or end of a path.
fn pattern(word: &str, has_glob: bool) -> Option<String> {
    let (mut pattern, mut rest) = (String::new(), word.chars());
    while let Some(next) = rest.next() {
        let is_open = match next {
            '%' => rest.next().is_some(),
            '{' if has_glob => rest.any(|c| c == '}'),
            '[' if has_glob => rest.any(|c| c == ']'),
            '*' if !has_glob => return None,
            _ => has_glob && next == '?',
        };
        pattern.push(if is_open { '*' } else { next });
    }
    if word.starts_with(['/', '.']) && !pattern.contains('*') || word.starts_with('/') {
        pattern.insert(0, '*');
    }
    if word.ends_with(['/', '.', '-', '_']) {
        pattern.push('*');
    }
    pattern.contains('*').then_some(pattern)
}

//! Takes secrets out: from documents by where they stand, and from text by how they look.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

const HIDDEN: &str = "[redacted]";
/// A name that ends so has a secret for its value. `--token-auth-file` and `secretName` have not.
const SECRET_NAME: &str = r"(?i:token|passw(?:or)?d|passphrase|pwd|secret|credentials?|authorization|auth|(?:api|access|private|secret|certificate|encryption|client)[-_]?key|(?:key|certificate)-data)";
/// Any other annotation may hold anything, and `kubectl apply` puts a whole object into one.
const KNOWN_ANNOTATIONS: [&str; 6] = [
    "sealift.dev/",
    "kubeadm.kubernetes.io/",
    "kubeadm.alpha.kubernetes.io/",
    "kubernetes.io/config.",
    "node.alpha.kubernetes.io/",
    "volumes.kubernetes.io/",
];
/// A shorter value would also match much that is no secret.
const SHORTEST_ECHO: usize = 6;

fn pattern(text: &str) -> Regex {
    Regex::new(&text.replace("NAME", SECRET_NAME)).expect("the patterns are fixed and tested")
}

/// Of each match, only the groups `before` and `after` stay.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?:(?s:.)*?-----END [A-Z0-9 ]*PRIVATE KEY-----|.*)",
        // The kubelet logs the whole of a container that fails to start.
        r"(?<before>EnvVar\{Name:[^,]*,Value:)(?:(?s:.)*?(?<after>,ValueFrom:)|.*)",
        r#"(?<before>\bEnvs:|\bEnv:\[[^\]]|"envs?\\*":).*"#,
        r"(?<before>\b(?:[Bb]earer|Basic) )[\w.~+/=-]{8,}",
        r"(?<before>://)[^/\s]+(?<after>@)",
        r#"(?<before>NAME\\*["']?(?:=|: ?))(?:\\+".*?\\+"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|\S+)"#,
        r#"(?<before>--[\w-]*NAME +)(?:"[^"\n]*"|'[^'\n]*'|[^\s-]\S*)"#,
        // A JSON web token, and a bootstrap token.
        r"\beyJ[\w-]+\.[\w-]+\.[\w-]*",
        r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b",
    ]
    .map(pattern)
    .into()
});
static BASE64: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/]{40,}=*"));
static IS_SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| pattern("NAME$"));
static SECRET_FLAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(-[\w.-]*NAME)(=|$)"));
static SECRET_BLOCK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^([ -]*).*NAME["']?: +[|>][-+0-9]* *$"#));

/// Judges an environment variable by its name and value.
type IsSecret = fn(&str, &str) -> bool;

pub struct Redactor {
    /// Values of environment variables, which a log may repeat with no name beside them.
    echoes: Vec<String>,
}

impl Redactor {
    pub fn knowing<'a>(documents: impl Iterator<Item = &'a Value>) -> Self {
        Self::of_variables(documents, |name, text| !is_plain(text) || IS_SECRET_NAME.is_match(name))
    }

    /// For what stays on site: only a variable whose name says so is taken for a secret.
    pub fn knowing_by_name<'a>(documents: impl Iterator<Item = &'a Value>) -> Self {
        Self::of_variables(documents, |name, _| IS_SECRET_NAME.is_match(name))
    }

    fn of_variables<'a>(documents: impl Iterator<Item = &'a Value>, is_secret: IsSecret) -> Self {
        let mut echoes = Vec::new();
        documents.for_each(|document| find_env_values(document, is_secret, &mut echoes));
        // The longest goes first, or one that holds another would be left in part.
        echoes.sort_by_key(|echo| (Reverse(echo.len()), echo.clone()));
        echoes.dedup();
        Self { echoes }
    }

    pub fn text(&self, text: &str) -> String {
        let hide = |found: &Captures| {
            let [before, after] =
                ["before", "after"].map(|group| found.name(group).map_or("", |m| m.as_str()));
            match before.trim_end().ends_with(['=', ':']) && is_setting(&found[0][before.len()..]) {
                true => found[0].to_owned(),
                false => format!("{before}{HIDDEN}{after}"),
            }
        };
        let text =
            self.echoes.iter().fold(text.to_owned(), |text, echo| text.replace(echo, HIDDEN));
        let text = SHAPES.iter().fold(text, |text, shape| shape.replace_all(&text, hide).into());
        // Digests and paths lack capitals, and long names lack digits.
        let kinds = [char::is_ascii_uppercase, char::is_ascii_lowercase, char::is_ascii_digit];
        let hide_if_random = |run: &Captures| {
            let random = kinds.iter().all(|kind| run[0].chars().any(|c| kind(&c)));
            if random { HIDDEN } else { &run[0] }.to_owned()
        };
        BASE64.replace_all(&text, hide_if_random).into()
    }

    pub fn data(&self, mut value: Value) -> Value {
        self.clean("", &mut value);
        value
    }

    /// `name` is that of the field which holds `value`, or the list that it is in.
    fn clean(&self, name: &str, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => {
                let mut is_flags_value = false;
                for item in items {
                    let flag = item.as_str().and_then(|text| {
                        SECRET_FLAG
                            .captures(text)
                            .filter(|flag| !is_setting(&text[flag[0].len()..]))
                    });
                    let flag = flag.map(|flag| (flag[1].to_owned(), flag[2].is_empty()));
                    match &flag {
                        _ if is_flags_value => *item = HIDDEN.into(),
                        Some((flag, false)) => *item = format!("{flag}={HIDDEN}").into(),
                        _ => self.clean(name, item),
                    }
                    is_flags_value = flag.is_some_and(|(_, bare)| bare);
                }
            }
            Value::Object(fields) => {
                fields.remove("managedFields");
                for (key, field) in fields {
                    let hidden = match (name, key.as_str()) {
                        ("env" | "httpHeaders", "value") | (_, "staticPodURLHeader") => true,
                        ("annotations", _) => !KNOWN_ANNOTATIONS.iter().any(|k| key.starts_with(k)),
                        _ => {
                            (field.is_string() || field.is_number()) && IS_SECRET_NAME.is_match(key)
                        }
                    };
                    if hidden { *field = HIDDEN.into() } else { self.clean(key, field) }
                }
            }
            _ => {}
        }
    }
}

/// The column of the key, if this line of YAML begins a secret of several lines.
pub fn opens_a_secret_block(line: &str) -> Option<usize> {
    Some(SECRET_BLOCK.captures(line)?[1].len())
}

/// Flags such as `--client-cert-auth` and `--kubelet-client-key` take a switch or a file.
fn is_setting(value: &str) -> bool {
    let is_file = value.starts_with('/') && value.ends_with(".key");
    is_file || ["true", "false"].contains(&value)
}

/// Hiding a word such as `kubernetes`, a path or an address everywhere would leave nothing to read.
fn is_plain(text: &str) -> bool {
    text.starts_with('/')
        || text.parse::<IpAddr>().is_ok()
        || text.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
}

fn find_env_values(value: &Value, is_secret: IsSecret, found: &mut Vec<String>) {
    for variable in value["env"].as_array().into_iter().flatten() {
        let [name, text] = ["name", "value"].map(|key| variable[key].as_str().unwrap_or_default());
        if text.len() >= SHORTEST_ECHO && is_secret(name, text) {
            found.push(text.to_owned());
        }
    }
    let mut descend = |inner| find_env_values(inner, is_secret, found);
    match value {
        Value::Array(items) => items.iter().for_each(&mut descend),
        Value::Object(fields) => fields.values().for_each(&mut descend),
        _ => {}
    }
}

//! How to get an installer, in the way that this sealift was itself installed.

use std::path::Path;

use sealift_bundle::input::read_small;
use sealift_manifests::Platform;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The next step for a sealift in the directory `own`, which has no static installer for
/// `platform`.
pub fn how_to_get(platform: Platform, own: &Path) -> String {
    let name = format!("sealift-node-linux-{}", platform.arch());
    let (place, is_native) = (own.join(&name), Platform::host() == Some(platform));
    let (command, made) = match cargo_source(own) {
        Some(source) => {
            let root = own.parent().filter(|_| is_native).unwrap_or(Path::new("."));
            let command = format!(
                "RUSTFLAGS='-C target-feature=+crt-static' cargo install --locked --force \
                 --target host-tuple --root {} {source} sealift-node",
                quoted(&root.to_string_lossy())
            );
            if is_native {
                return format!("make a static one with: {command}");
            }
            (format!("`{command}`"), "bin/sealift-node")
        }
        None => ("`make build` in sealift's source".into(), "target/release/sealift-node"),
    };
    let released = match platform {
        Platform::Amd64 | Platform::Arm64 => {
            format!("take lib/sealift/{name} from any archive of sealift {VERSION}, or ")
        }
        _ => String::new(),
    };
    format!(
        "{released}run {command} on a {platform} machine and take its {made}; \
         save it as {}, or give it with --installer",
        place.display()
    )
}

/// The flags of `cargo install` for the commit that this sealift came from, by cargo's own record.
fn cargo_source(own: &Path) -> Option<String> {
    let record = read_small(&own.parent()?.join(".crates2.json"), 16 << 20).ok()?;
    let record: serde_json::Value = serde_json::from_slice(&record).ok()?;
    let prefix = format!("sealift {VERSION} (git+");
    let source =
        record["installs"].as_object()?.keys().find_map(|key| key.strip_prefix(&prefix))?;
    let (url, commit) = source.strip_suffix(')')?.rsplit_once('#')?;
    let mut url = reqwest::Url::parse(url).ok()?;
    url.set_query(None);
    // Over HTTP either may be a token. ssh needs its user.
    if url.scheme().starts_with("http") {
        url.set_username("").and(url.set_password(None)).ok()?;
    }
    Some(format!("--git {} --rev {}", quoted(url.as_str()), quoted(commit)))
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

//! Options that several subcommands share.

use std::{env, path::PathBuf, time::Duration};

use sealift_manifests::{Error, Result};

use crate::{
    cache::Cache,
    fetcher::Fetcher,
    net::{Net, Settings},
    progress::Progress,
};

/// `-f`.
#[derive(clap::Args)]
pub struct SpecOption {
    /// The spec
    #[arg(short = 'f', long = "file", value_name = "SPEC", default_value = "sealift.yaml")]
    pub path: PathBuf,
}

/// How to download, and where to.
#[derive(clap::Args)]
#[command(next_help_heading = "Downloads")]
pub struct FetchOptions {
    /// The download cache [default: $XDG_CACHE_HOME/sealift, or ~/.cache/sealift]
    #[arg(long, value_name = "DIR", env = "SEALIFT_CACHE")]
    cache: Option<PathBuf>,
    #[command(flatten)]
    net: NetOptions,
}

/// How to reach a server.
#[derive(clap::Args)]
pub struct NetOptions {
    /// Trust the CAs in this PEM file beside the system's; may be repeated
    #[arg(long, value_name = "FILE")]
    ca_file: Vec<PathBuf>,
    /// Give up on a connection that is silent for this long, and retry
    #[arg(long, value_name = "SECONDS", env = "SEALIFT_TIMEOUT", default_value = "30", value_parser = seconds)]
    timeout: Duration,
    /// Wait this long before the first retry, and twice as long before each further one
    #[arg(long, value_name = "SECONDS", env = "SEALIFT_BACKOFF", default_value = "1", value_parser = seconds)]
    backoff: Duration,
}

impl FetchOptions {
    /// Sets up the cache and the network. Nothing is contacted yet.
    pub fn fetcher(self) -> Result<Fetcher> {
        let cache = self.cache.or_else(default_cache).ok_or_else(|| {
            Error::usage("there is no home directory to keep the cache in")
                .hint("name a directory with --cache")
        })?;
        let progress = Progress::default();
        Ok(Fetcher { net: self.net.net(progress.clone())?, cache: Cache::new(cache), progress })
    }
}

impl NetOptions {
    /// Nothing is contacted yet.
    pub fn net(self, progress: Progress) -> Result<Net> {
        let Self { ca_file: ca_files, timeout, backoff } = self;
        Net::new(Settings { ca_files, timeout, backoff }, progress)
    }
}

fn default_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("sealift"))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds from 0.001 to 3600")
}

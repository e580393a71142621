//! Runs independent downloads side by side.

use std::sync::atomic::{AtomicBool, Ordering};

use sealift_bundle::parallel;
use sealift_manifests::Result;

/// Enough connections to fill a link, and few enough not to trip a registry's rate limit.
const THREADS: usize = 6;

/// Applies `job` to every item and returns the results in the order of the items.
///
/// After a failure no further job starts. Those under way finish, so their work stays in the cache.
pub fn run<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let failed = AtomicBool::new(false);
    let results = parallel::map(items, THREADS, |item| {
        let skip = failed.load(Ordering::Relaxed);
        (!skip).then(|| job(item).inspect_err(|_| failed.store(true, Ordering::Relaxed)))
    });
    results.into_iter().flatten().collect()
}

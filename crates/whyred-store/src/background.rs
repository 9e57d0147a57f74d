//! A separate thread pool compresses, indexes and diagnoses, so that searches do not queue behind that work.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

static POOL: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().thread_name(|_| "background".to_owned()).build().ok());

/// Runs `work` so that its parallel iterators use the background pool, and waits for its result.
pub fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match &*POOL {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

//! Threads for compressing, indexing and diagnosing. In the pool that searches use, a search would queue behind them.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};

static POOL: LazyLock<Option<ThreadPool>> =
    LazyLock::new(|| ThreadPoolBuilder::new().thread_name(|_| "background".to_owned()).build().ok());

/// Runs `work` so that its parallel iterators use those threads.
pub fn in_background<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match &*POOL {
        Some(pool) => pool.install(work),
        None => work(),
    }
}

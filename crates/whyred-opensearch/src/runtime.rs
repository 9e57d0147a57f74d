//! The backend blocks, and its clients do not.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("cluster").enable_all().build();
    runtime.expect("the system gives two threads")
});

/// Unlike `block_on`, this may be called on a thread of another runtime.
pub(crate) fn wait<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, result) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move { _ = sender.send(work.await) });
    result.recv().expect("a client does not panic")
}

/// The outer errors only say what was tried.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

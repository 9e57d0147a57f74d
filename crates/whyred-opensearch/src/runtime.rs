//! Runs the asynchronous HTTP clients for the backend, whose methods block.

use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("cluster").enable_all().build();
    runtime.expect("the system gives two threads")
});

/// Runs a future on the crate's runtime, and waits for its result. Unlike `block_on`, it may be called on a thread of
/// another runtime.
pub(crate) fn run_blocking<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, result) = mpsc::sync_channel(1);
    RUNTIME.spawn(async move { _ = sender.send(work.await) });
    result.recv().expect("a client does not panic")
}

//! Runs requests side by side. They spend their time waiting, so each gets a thread and not a core.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::ScopedJoinHandle;

use crate::pull::error::Result;

/// GitHub allows 100 requests in flight, and calls of [`map`] can nest.
const THREADS: usize = 8;

/// Applies `work` to all items at once, and returns the results in their order. After an error it starts no further item.
pub(super) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let take_items = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return Ok(done) };
            done.push((index, work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed))?));
        }
    };
    let shares: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..items.len().min(THREADS)).map(|_| scope.spawn(take_items)));
        threads.into_iter().map(result_of).collect()
    });
    let mut results = Vec::from_iter(shares?.into_iter().flatten());
    results.sort_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Runs two pieces of work at once.
pub(in crate::pull) fn join<A: Send, B>(one: impl FnOnce() -> A + Send, other: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = scope.spawn(one);
        let second = other();
        (result_of(thread), second)
    })
}

fn result_of<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

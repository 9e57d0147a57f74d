//! Holds what the threads of one fetch on demand share: the pages that they have got, a count of requests, and notes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use reqwest::Url;

use super::error::Result;
use super::reply::Page;

/// The place of one page. It is locked while the page is being fetched, so that other threads wait for that request.
type Slot = Arc<Mutex<Option<Arc<Page>>>>;

/// The shared state of one fetch on demand.
#[derive(Default)]
pub(super) struct Session {
    pages: Mutex<HashMap<Url, Slot>>,
    requests: AtomicUsize,
    notes: Mutex<BTreeSet<String>>,
}

impl Session {
    /// Returns the page at `url`. It calls `fetch` unless this session has the page already.
    pub(super) fn page(&self, url: &Url, fetch: impl FnOnce() -> Result<Page>) -> Result<Arc<Page>> {
        let slot = self.pages.lock().entry(url.clone()).or_default().clone();
        let mut slot = slot.lock();
        match &*slot {
            Some(page) => Ok(page.clone()),
            None => Ok(slot.insert(Arc::new(fetch()?)).clone()),
        }
    }

    pub(super) fn count_request(&self) {
        self.requests.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the number of requests so far that count against the token's quota. Downloads after a redirect do not.
    pub(super) fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    /// Keeps a message for the user. One that comes twice is kept once.
    pub(super) fn note(&self, note: String) {
        self.notes.lock().insert(note);
    }

    pub(super) fn notes(&self) -> Vec<String> {
        self.notes.lock().iter().cloned().collect()
    }
}

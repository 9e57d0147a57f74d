//! Holds what the threads of one fetch on demand share: the pages that they have got, and notes for the user.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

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

    /// Returns the number of pages that have been asked for.
    pub(super) fn page_count(&self) -> usize {
        self.pages.lock().len()
    }

    /// Keeps a message for the user. One that comes twice is kept once.
    pub(super) fn note(&self, note: String) {
        self.notes.lock().insert(note);
    }

    pub(super) fn notes(&self) -> Vec<String> {
        self.notes.lock().iter().cloned().collect()
    }
}

//! A matching line that a search keeps, so that the many logs which share it need the work on it only once.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::pipeline::Capture;

/// The text of a matching line, and what has been worked out from it so far.
#[derive(Clone)]
pub(super) struct KeptLine {
    pub(super) text: Arc<str>,
    /// The matches of the term that found the line.
    pub(super) captures: OnceLock<SmallVec<[Capture; 1]>>,
    pub(super) pattern: OnceLock<Arc<str>>,
}

impl KeptLine {
    pub(super) fn new(text: &str) -> Self {
        Self { text: text.into(), captures: OnceLock::new(), pattern: OnceLock::new() }
    }

    /// Estimates the bytes that the line takes, with its captures or its pattern.
    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + 2 * self.text.len()
    }
}

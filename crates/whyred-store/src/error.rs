//! Faults of the store. None is the fault of a request.

use std::collections::BTreeSet;
use std::io;

pub type Result<T> = std::result::Result<T, StoreError>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("the disk is full, or down to storage.min_free_space; free some space, or delete jobs")]
    Full,
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// A file cannot be read, or an engine does not answer in full. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("another daemon changed the same thing at the same time; try again")]
    Outdated,
    #[error("it ran out of time (search.timeout)")]
    OutOfTime,
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    /// Tells a segment that is too short, which is damage, from an error in reading it, which may pass.
    pub fn of_reading(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damaged("it is too short".to_owned()),
            _ => Self::Unavailable(format!("it cannot be read: {error}")),
        }
    }
}

/// Notes in `found` what is damaged or out of reach, instead of failing with it.
pub(crate) fn unless_unreadable<T>(result: Result<T>, found: &mut BTreeSet<StoreError>) -> Result<Option<T>> {
    match result {
        Err(error @ (StoreError::Damaged(_) | StoreError::Unavailable(_))) => {
            found.insert(error);
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

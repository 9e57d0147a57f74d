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
    /// An engine does not answer, or only in part. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    #[error("another daemon changed the same thing at the same time; try again")]
    Outdated,
    #[error("{0}")]
    Failed(String),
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

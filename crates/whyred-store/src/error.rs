//! The errors of the store.

use std::io;

use whyred_model::DamagedPacket;

/// The result of an operation on the store.
pub type Result<T> = std::result::Result<T, StoreError>;

/// Says why an operation on the store failed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum StoreError {
    /// The disk has too little free space for the write.
    #[error("the disk is full, or down to storage.min_free_space; free some space, or delete jobs")]
    Full,
    /// Stored data is missing or corrupt. Trying again does not help.
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    /// A file cannot be read, or an engine does not answer in full. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// A concurrent commit changed what the operation had read.
    #[error("another daemon changed the same thing at the same time; try again")]
    Outdated,
    /// The search's deadline has passed.
    #[error("it ran out of time (search.timeout)")]
    OutOfTime,
    /// A query asks for more than a limit allows. The message names the setting.
    #[error("{0}")]
    OverLimit(String),
    /// The operation failed for any other reason.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    /// Converts an error from reading a segment. A segment that is too short is damaged, and any other error may be
    /// transient.
    pub fn of_reading(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damaged("it is too short".to_owned()),
            _ => Self::Unavailable(format!("it cannot be read: {error}")),
        }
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

impl From<DamagedPacket> for StoreError {
    fn from(error: DamagedPacket) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

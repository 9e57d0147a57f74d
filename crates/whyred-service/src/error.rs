//! Defines the errors of the service's operations.

use whyred_ingester::AppendError;
use whyred_query::QueryError;
use whyred_store::StoreError;

pub type Result<T> = std::result::Result<T, ServiceError>;

/// The reason why a request failed. Each text is a message for the user.
#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    /// The query does not parse.
    #[error(transparent)]
    Query(#[from] QueryError),
    /// The request is malformed or exceeds a limit.
    #[error("{0}")]
    Invalid(String),
    /// The job, run or other item does not exist, or the caller may not see it.
    #[error("{0}")]
    NotFound(String),
    /// The name is taken, or another item depends on this one.
    #[error("{0}")]
    InUse(String),
    /// The request's body exceeds a size limit.
    #[error("{0}")]
    TooLarge(String),
    /// The uploaded data cannot be read.
    #[error("{0}")]
    Unreadable(String),
    /// The caller is not allowed to do this.
    #[error("{0}")]
    Forbidden(String),
    /// The caller gave no valid credentials.
    #[error("{0}")]
    Unauthorized(String),
    /// The request cannot be answered now, but may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// An append to a log stream was refused.
    #[error(transparent)]
    Append(#[from] AppendError),
    /// Too many requests are in progress.
    #[error("{0}")]
    Busy(String),
    /// The store failed.
    #[error(transparent)]
    Store(StoreError),
}

impl From<StoreError> for ServiceError {
    fn from(error: StoreError) -> Self {
        if let StoreError::OverLimit(why) = error { Self::Invalid(why) } else { Self::Store(error) }
    }
}

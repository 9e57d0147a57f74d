//! Defines the errors of a source that pulls.

use whyred_store::StoreError;

/// An error of a pull. Its message is one line that says what went wrong and, if known, what to change.
#[derive(Debug, thiserror::Error)]
pub enum PullError {
    /// The whole source must stop, because the token, the server or the store does not work.
    #[error("{0}")]
    Fatal(String),
    /// The server failed this request, or did not answer it.
    #[error("{0}")]
    Unavailable(String),
    /// The token lacks the permission for this request.
    #[error("{0}")]
    Forbidden(String),
    /// The server's reply to this request is of no use.
    #[error("{0}")]
    Unusable(String),
}

/// The result of any step of a pull.
pub(super) type Result<T> = std::result::Result<T, PullError>;

impl PullError {
    /// Turns any error into one that stops the whole source.
    pub(super) fn into_fatal(self) -> Self {
        Self::Fatal(self.to_string())
    }
}

impl From<std::io::Error> for PullError {
    fn from(error: std::io::Error) -> Self {
        Self::Fatal(format!("cannot use a temporary file: {error}"))
    }
}

impl From<StoreError> for PullError {
    fn from(error: StoreError) -> Self {
        Self::Fatal(error.to_string())
    }
}

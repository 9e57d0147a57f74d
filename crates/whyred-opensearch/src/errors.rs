//! The error type of OpenSearch requests, and helpers that inspect the errors of the HTTP clients.

use std::error::Error;
use std::io;

use rustls::CertificateError;
use whyred_store::StoreError;

/// Why a request to OpenSearch failed.
pub(crate) enum EngineError {
    /// The request may succeed if it is sent again.
    Transient(String),
    /// OpenSearch answered with status 403: the user lacks a permission.
    Forbidden(String),
    /// Any other failure, which is not retried.
    Other(StoreError),
}

/// The result of a request whose caller needs to tell the kinds of failure apart.
pub(crate) type EngineResult<T> = Result<T, EngineError>;

impl From<StoreError> for EngineError {
    fn from(error: StoreError) -> Self {
        Self::Other(error)
    }
}

impl From<EngineError> for StoreError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Transient(why) | EngineError::Forbidden(why) => Self::Unavailable(why),
            EngineError::Other(error) => error,
        }
    }
}

/// Returns the message of the innermost error, on one line. The outer errors only say what was tried.
pub(crate) fn root_cause(error: &dyn Error) -> String {
    let cause = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the outermost error of type `T` in an error's source chain.
pub(crate) fn find_cause<'a, T: Error + 'static>(mut error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    loop {
        if let Some(cause) = error.downcast_ref() {
            return Some(cause);
        }
        // `io::Error::source` skips the error that it wraps, and TLS errors arrive wrapped in that way.
        error = match error.downcast_ref::<io::Error>() {
            Some(wrapper) => wrapper.get_ref()?,
            None => error.source()?,
        };
    }
}

/// Returns true if a TLS handshake failed because no trusted authority has signed the server's certificate.
pub(crate) fn is_unknown_issuer(error: &(dyn Error + 'static)) -> bool {
    matches!(find_cause(error), Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)))
}

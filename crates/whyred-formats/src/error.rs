//! Defines the errors that stop the reading of a file, or of a whole ingestion.

use std::io;

/// This is the reason reported for a file that holds nothing but white space.
pub(crate) const IS_EMPTY: &str = "it is empty";

/// An abort is an error on the receiving side, such as a full disk. It ends the whole ingestion, not only one file.
pub type SinkError = Box<dyn std::error::Error + Send + Sync>;

/// `ReadError` says why one file could not be read. Each text is a reason for the user.
#[derive(Debug)]
pub(crate) enum ReadError {
    /// The file is damaged, or exceeds a limit.
    Unreadable(String),
    /// The operating system failed to read the file, which may well be intact.
    System(io::Error),
    /// The file is not text.
    Binary(String),
    /// The file holds nothing but white space.
    Empty,
    /// The file is intact, but is not a log or a report.
    NoLog(String),
    /// The sink failed.
    SinkError(SinkError),
}

impl ReadError {
    /// Returns true if the file could be read, but holds no log text.
    pub(crate) fn is_not_a_log(&self) -> bool {
        match self {
            Self::Binary(_) | Self::Empty | Self::NoLog(_) => true,
            Self::Unreadable(_) | Self::System(_) | Self::SinkError(_) => false,
        }
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error().is_some() { Self::System(error) } else { Self::Unreadable(error.to_string()) }
    }
}

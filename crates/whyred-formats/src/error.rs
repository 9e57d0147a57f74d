//! Why reading stops.

use std::io;

/// A fault of the receiving side, such as a full disk. It ends the whole ingestion.
pub type Abort = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub(crate) enum ReadError {
    /// The file is damaged, or over a limit.
    Unreadable(String),
    /// The system failed to read it, which says nothing about the file.
    System(io::Error),
    Binary(String),
    /// The file is fine, but no log.
    NoLog(String),
    Abort(Abort),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.raw_os_error().is_some() { Self::System(error) } else { Self::Unreadable(error.to_string()) }
    }
}

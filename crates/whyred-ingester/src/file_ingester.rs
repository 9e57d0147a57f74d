//! Defines the interface for ingesting files, which is the same for a store and for memory.

use std::io::Read;
use std::sync::Arc;

use whyred_formats::{Folder, Reader, Safeguards, Sink, SinkError};
use whyred_store::{Result, StoreError};

use crate::IngestOptions;

/// A sink for parsed files that can also drive the parser over a file or a folder.
pub trait FileIngester: Sink + Sized {
    /// Returns the limits and the secret patterns that apply while files are read.
    fn safeguards(&self) -> Arc<Safeguards>;

    /// Returns the options that apply to all files of this ingestion.
    fn options(&self) -> &IngestOptions;

    /// Reads one file of any supported format. `name` identifies the file in the report.
    fn add_file(&mut self, name: &str, input: impl Read) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_file(name, input).map_err(store_error)
    }

    /// Reads a job or a run in the JSON form of GitHub's API.
    fn add_github_reply(&mut self, json: &str) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_github_reply(json).map_err(store_error)
    }

    /// Reads all files of a folder, and reports its progress in bytes to `on_read`.
    fn add_folder(&mut self, name: &str, folder: &Folder, on_read: &dyn Fn(u64)) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_folder(name, folder, on_read).map_err(store_error)
    }
}

/// Recovers the error that aborted a reader: either the sink's own, or an I/O error of a temporary file.
pub(crate) fn store_error(abort: SinkError) -> StoreError {
    match abort.downcast::<StoreError>().map_err(|other| other.downcast::<std::io::Error>()) {
        Ok(error) => *error,
        Err(Ok(error)) => (*error).into(),
        Err(Err(other)) => StoreError::Failed(other.to_string()),
    }
}

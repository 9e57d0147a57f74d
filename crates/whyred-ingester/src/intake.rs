//! What takes in files, whether for a store or for memory.

use std::io::Read;
use std::sync::Arc;

use whyred_formats::{Abort, Folder, Reader, Safeguards, Sink};
use whyred_store::{Result, StoreError};

use crate::Given;

pub trait Intake: Sink + Sized {
    fn safeguards(&self) -> Arc<Safeguards>;

    /// What the user has said of all its files.
    fn given(&self) -> &Given;

    fn add_file(&mut self, name: &str, input: impl Read) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_file(name, input).map_err(store_error)
    }

    fn add_github_reply(&mut self, json: &str) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_github_reply(json).map_err(store_error)
    }

    fn add_folder(&mut self, name: &str, folder: &Folder, on_read: &dyn Fn(u64)) -> Result<()> {
        let safeguards = self.safeguards();
        Reader::new(self, &safeguards).read_folder(name, folder, on_read).map_err(store_error)
    }
}

/// A reader aborts with this sink's own error, or with that of a temporary file.
pub(crate) fn store_error(abort: Abort) -> StoreError {
    match abort.downcast::<StoreError>().map_err(|other| other.downcast::<std::io::Error>()) {
        Ok(error) => *error,
        Err(Ok(error)) => (*error).into(),
        Err(Err(other)) => StoreError::Failed(other.to_string()),
    }
}

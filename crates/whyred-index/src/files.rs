//! Helpers for the folders that hold segments and tantivy indexes.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tantivy::TantivyError;
use tantivy::directory::error::OpenWriteError;
use whyred_store::StoreError;

/// Adds up the sizes of the files in a folder and below it.
pub(crate) fn size_below(folder: &Path) -> u64 {
    size_to_depth(folder, usize::MAX)
}

/// Adds up the sizes of the files that lie at most `depth` levels below a folder.
pub(crate) fn size_to_depth(folder: &Path, depth: usize) -> u64 {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).into_iter().flatten();
    let files = entries.filter_map(|entry| fs::metadata(entry.path()).ok());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}

/// Calls `fsync` on a folder, so that the creation and removal of its files survive a crash. Does nothing except on
/// Unix.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

/// Removes a folder with all that it holds, if it exists.
pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Converts one of tantivy's errors, and keeps a full disk and damage apart from other failures.
pub(crate) fn index_error(error: TantivyError) -> StoreError {
    match error {
        TantivyError::IoError(error)
        | TantivyError::OpenWriteError(OpenWriteError::IoError { io_error: error, .. }) => {
            io::Error::new(error.kind(), error).into()
        }
        TantivyError::DataCorruption(what) => StoreError::Damaged(format!("an index: {what:?}")),
        other => StoreError::Failed(format!("index: {other}")),
    }
}

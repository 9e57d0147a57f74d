//! Lists and opens the files below a folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::layout;
use super::members::Members;
use crate::error::ReadError;

/// `Folder` holds the listing of all files below a folder, at any depth.
#[derive(Debug, Default)]
pub struct Folder {
    pub files: Vec<FolderFile>,
    /// The path of each entry that could not be listed, with the reason.
    pub unreadable: Vec<(String, String)>,
}

/// `FolderFile` describes one file of a [`Folder`].
#[derive(Debug)]
pub struct FolderFile {
    pub path: PathBuf,
    /// The path below the folder, with `/` between its parts.
    pub relative: String,
    pub size: u64,
}

impl Folder {
    /// Lists the files below `root`, sorted by name. It follows links to files but not to folders, and leaves out
    /// `.git`.
    pub fn list(root: &Path) -> Self {
        let mut folder = Self::default();
        let entries = WalkDir::new(root).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| entry.file_name() != ".git") {
            match entry {
                Ok(entry) => folder.add_entry(root, entry.into_path()),
                Err(error) => {
                    let path = error.path().unwrap_or(root).display().to_string();
                    let cause = error.into_io_error().unwrap_or(io::ErrorKind::Other.into());
                    folder.unreadable.push((path, cause.to_string()));
                }
            }
        }
        folder
    }

    fn add_entry(&mut self, root: &Path, path: PathBuf) {
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_file() => {
                let relative = path.strip_prefix(root).unwrap_or(&path);
                let parts: Vec<_> = relative.iter().map(|part| part.to_string_lossy()).collect();
                self.files.push(FolderFile { relative: parts.join("/"), size: metadata.len(), path });
            }
            Ok(_) => {}
            Err(error) => self.unreadable.push((path.display().to_string(), error.to_string())),
        }
    }

    /// Splits the files into batches of about `size` bytes that can be read independently. A run archive is never
    /// split.
    pub fn batches(&self, size: u64) -> Vec<Vec<&FolderFile>> {
        let mut batches = Vec::new();
        let mut batch = Vec::new();
        let mut batch_bytes = 0;
        for group in layout::groups(&self.relative_paths()) {
            let is_divisible = group.step_folders.is_empty();
            let steps = group.step_folders.into_iter().flat_map(|folder| folder.steps.into_iter().chain(folder.system));
            for (position, index) in group.files.into_iter().chain(steps).enumerate() {
                let file = &self.files[index];
                let may_start_batch =
                    position == 0 || (is_divisible && layout::parse_numbered_name(&file.relative).is_none());
                if batch_bytes >= size && may_start_batch {
                    batches.push(std::mem::take(&mut batch));
                    batch_bytes = 0;
                }
                batch_bytes += file.size;
                batch.push(file);
            }
        }
        if !batch.is_empty() {
            batches.push(batch);
        }
        batches
    }

    /// Gives access to the files. `on_read` is called with the number of bytes of each read.
    pub(crate) fn members<'a>(&'a self, on_read: &'a dyn Fn(u64)) -> impl Members + 'a {
        WithProgress { inner: self, on_read }
    }

    fn relative_paths(&self) -> Vec<String> {
        self.files.iter().map(|file| file.relative.clone()).collect()
    }
}

/// `WithProgress` wraps a folder or one of its files, and reports the size of each read to a callback.
struct WithProgress<'a, T> {
    inner: T,
    on_read: &'a dyn Fn(u64),
}

impl Members for WithProgress<'_, &Folder> {
    fn paths(&self) -> Vec<String> {
        self.inner.relative_paths()
    }

    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError> {
        Ok(Box::new(WithProgress { inner: File::open(&self.inner.files[index].path)?, on_read: self.on_read }))
    }
}

impl Read for WithProgress<'_, File> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        (self.on_read)(length as u64);
        Ok(length)
    }
}

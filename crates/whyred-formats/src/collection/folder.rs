//! The files below a folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Members, layout};
use crate::error::ReadError;

#[derive(Debug, Default)]
pub struct Folder {
    pub files: Vec<FolderFile>,
    /// What could not be listed, and why.
    pub unreadable: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct FolderFile {
    pub path: PathBuf,
    /// The path below the folder, with `/` between its parts.
    pub relative: String,
    pub size: u64,
}

impl Folder {
    /// Follows links to files but not to folders, and leaves out `.git`.
    pub fn list(root: &Path) -> Self {
        let mut folder = Self::default();
        for entry in
            WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(|entry| entry.file_name() != ".git")
        {
            let (path, metadata) = match entry {
                Ok(entry) => (entry.path().to_owned(), fs::metadata(entry.path())),
                Err(error) => (
                    error.path().unwrap_or(root).to_owned(),
                    Err(error.into_io_error().unwrap_or(io::ErrorKind::Other.into())),
                ),
            };
            match metadata {
                Ok(metadata) if metadata.is_file() => {
                    let parts: Vec<_> =
                        path.strip_prefix(root).unwrap_or(&path).iter().map(|part| part.to_string_lossy()).collect();
                    folder.files.push(FolderFile { relative: parts.join("/"), size: metadata.len(), path });
                }
                Ok(_) => {}
                Err(error) => folder.unreadable.push((path.display().to_string(), error.to_string())),
            }
        }
        folder
    }

    /// Splits the files into batches of about `size` bytes that can be read apart: no run archive is divided.
    pub fn batches(&self, size: u64) -> Vec<Vec<&FolderFile>> {
        let mut batches = Vec::new();
        let mut batch = Vec::new();
        let mut filled = 0;
        for group in layout::groups(&self.relative_paths()) {
            let is_divisible = group.step_folders.is_empty();
            let steps = group.step_folders.into_iter().flat_map(|folder| folder.steps.into_iter().chain(folder.system));
            for (position, index) in group.files.into_iter().chain(steps).enumerate() {
                let file = &self.files[index];
                if filled >= size && (position == 0 || (is_divisible && layout::numbered(&file.relative).is_none())) {
                    batches.push(std::mem::take(&mut batch));
                    filled = 0;
                }
                filled += file.size;
                batch.push(file);
            }
        }
        batches.extend((!batch.is_empty()).then_some(batch));
        batches
    }

    pub(crate) fn members<'a>(&'a self, on_read: &'a dyn Fn(u64)) -> impl Members + 'a {
        Watched { inner: self, on_read }
    }

    fn relative_paths(&self) -> Vec<String> {
        self.files.iter().map(|file| file.relative.clone()).collect()
    }
}

struct Watched<'a, T> {
    inner: T,
    on_read: &'a dyn Fn(u64),
}

impl Members for Watched<'_, &Folder> {
    fn paths(&self) -> Vec<String> {
        self.inner.relative_paths()
    }

    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError> {
        Ok(Box::new(Watched { inner: File::open(&self.inner.files[index].path)?, on_read: self.on_read }))
    }
}

impl Read for Watched<'_, File> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&length| (self.on_read)(length as u64))
    }
}

//! Lists and opens the files in a zip.

use std::io::{self, Read};

use tempfile::SpooledTempFile;
use zip::ZipArchive;
use zip::result::ZipError;

use super::members::Members;
use crate::content::Decompressor;
use crate::error::ReadError;

/// `Zip` gives access to the files of a zip that has been copied to seekable storage.
pub(crate) struct Zip {
    archive: ZipArchive<SpooledTempFile>,
    /// Each file's path and its index in the archive.
    files: Vec<(String, usize)>,
}

impl Zip {
    /// Reads the zip's central directory.
    pub(crate) fn open(bytes: SpooledTempFile) -> Result<Self, ReadError> {
        let archive = ZipArchive::new(bytes)
            .map_err(|error| read_error(error, |why| format!("the zip is truncated or damaged ({why})")))?;
        let path = |index| match archive.name_for_index(index) {
            // Some Windows tools write their own separator.
            Some(Ok(name)) => name.replace('\\', "/"),
            _ => format!("entry {index}"),
        };
        let files =
            (0..archive.len()).map(|index| (path(index), index)).filter(|(path, _)| !path.ends_with('/')).collect();
        Ok(Self { archive, files })
    }

    /// Returns the total size of the files as the zip declares it. No file is read beyond its declared size.
    pub(crate) fn unpacked_size(&mut self) -> u64 {
        let size = |&(_, index): &(String, usize)| self.archive.by_index_raw(index).map_or(0, |file| file.size());
        self.files.iter().map(size).fold(0, u64::saturating_add)
    }
}

impl Members for Zip {
    fn paths(&self) -> Vec<String> {
        self.files.iter().map(|(path, _)| path.clone()).collect()
    }

    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError> {
        let file = self.archive.by_index(self.files[index].1).map_err(|error| read_error(error, |why| why))?;
        let size = file.size();
        Ok(Box::new(Decompressor::new("zip", SizeLimited { file, remaining: size })))
    }
}

/// Converts an error of the zip library. `describe` words the message, unless the operating system failed.
fn read_error(error: ZipError, describe: fn(String) -> String) -> ReadError {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() => ReadError::System(error),
        other => ReadError::Unreadable(describe(other.to_string())),
    }
}

/// `SizeLimited` wraps a file of a zip, and fails if the file is larger than the zip declares.
struct SizeLimited<R> {
    file: R,
    remaining: u64,
}

impl<R: Read> Read for SizeLimited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        if length as u64 > self.remaining {
            return Err(io::Error::other("a file is larger than is stated"));
        }
        self.remaining -= length as u64;
        Ok(length)
    }
}

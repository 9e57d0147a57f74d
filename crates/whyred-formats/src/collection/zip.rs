//! The members of a zip.

use std::io::{self, Read};

use tempfile::SpooledTempFile;
use zip::ZipArchive;
use zip::result::ZipError;

use super::Members;
use crate::content::Named;
use crate::error::ReadError;

pub(crate) struct Zip {
    archive: ZipArchive<SpooledTempFile>,
    /// Each file's path and its index in the archive.
    files: Vec<(String, usize)>,
}

impl Zip {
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

    /// By its directory. No member is read beyond what that says of it.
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
        Ok(Box::new(Named("zip", Stated(file, size))))
    }
}

/// `describe` words the error, unless it is the system's.
fn read_error(error: ZipError, describe: fn(String) -> String) -> ReadError {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() => ReadError::System(error),
        other => ReadError::Unreadable(describe(other.to_string())),
    }
}

/// A member, with the bytes that it has left by the directory.
struct Stated<R>(R, u64);

impl<R: Read> Read for Stated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1 =
            self.1.checked_sub(length as u64).ok_or_else(|| io::Error::other("a file is larger than is stated"))?;
        Ok(length)
    }
}

//! The members of a zip.

use std::io::Read;

use tempfile::SpooledTempFile;
use zip::ZipArchive;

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
            .map_err(|error| ReadError::Unreadable(format!("the zip is truncated or damaged ({error})")))?;
        let path = |index| match archive.name_for_index(index) {
            // Some Windows tools write their own separator.
            Some(Ok(name)) => name.replace('\\', "/"),
            _ => format!("entry {index}"),
        };
        let files =
            (0..archive.len()).map(|index| (path(index), index)).filter(|(path, _)| !path.ends_with('/')).collect();
        Ok(Self { archive, files })
    }
}

impl Members for Zip {
    fn paths(&self) -> Vec<String> {
        self.files.iter().map(|(path, _)| path.clone()).collect()
    }

    fn open(&mut self, index: usize) -> Result<Box<dyn Read + '_>, ReadError> {
        let file =
            self.archive.by_index(self.files[index].1).map_err(|error| ReadError::Unreadable(error.to_string()))?;
        Ok(Box::new(Named("zip", file)))
    }
}

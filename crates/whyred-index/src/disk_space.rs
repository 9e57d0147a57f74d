//! Tracks free disk space. Deleting jobs needs some space before it frees any, so new logs are refused while enough is
//! left for that.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A file of zeros that is deleted when something else has filled the disk.
const RESERVE_FILE: &str = "reserve";
/// The smallest size of the reserve file, and the step by which it grows.
pub(crate) const RESERVE_BYTES: u64 = 128 << 10;
/// `min_free_space` is capped at the disk's size divided by this number, so that a small disk stays usable.
const LARGEST_SHARE: u64 = 10;

/// The disk that a data folder is on.
pub(crate) struct DiskSpace {
    folder: PathBuf,
    /// New logs are refused once they would leave fewer bytes than this.
    pub(crate) min_free_space: u64,
}

impl DiskSpace {
    pub(crate) fn new(folder: &Path, min_free_space: u64) -> Self {
        let largest = fs4::total_space(folder).map_or(u64::MAX, |total| total / LARGEST_SHARE);
        Self { folder: folder.to_owned(), min_free_space: min_free_space.min(largest) }
    }

    /// Returns the number of free bytes. A file system that reports no size is assumed to have enough.
    pub(crate) fn available(&self) -> u64 {
        let disk = fs4::statvfs(&self.folder).ok().filter(|disk| disk.total_space() > 0);
        disk.map_or(u64::MAX, |disk| disk.available_space())
    }

    /// Grows or shrinks the reserve file. It does not grow on a disk that is nearly full.
    pub(crate) fn resize_reserve(&self, size: u64) -> io::Result<()> {
        let path = self.folder.join(RESERVE_FILE);
        let present = fs::metadata(&path).map_or(0, |file| file.len());
        if size == present || (size > present && self.available() < 4 * size) {
            return Ok(());
        }
        let mut file = fs::File::options().create(true).append(true).open(path)?;
        if size < present { file.set_len(size) } else { file.write_all(&vec![0; (size - present) as usize]) }
    }

    /// Deletes the reserve file to free disk space. Returns false if it was already gone.
    pub(crate) fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.folder.join(RESERVE_FILE)).is_ok()
    }
}

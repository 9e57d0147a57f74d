//! Free space. Deleting takes some before it gives any, so new logs are refused while there still is enough for that.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use whyred_store::{Result, StoreError};

use crate::EmbeddedStore;
use crate::catalogue::FILE_NAME;

/// A file of zeros that is given up when something else has filled the disk.
const RESERVE_FILE: &str = "reserve";
pub(crate) const RESERVE_BYTES: u64 = 128 << 10;
/// A small disk keeps no more than one of this many parts free, unless its segments need it.
const LARGEST_SHARE: u64 = 10;

pub(crate) struct Room {
    folder: PathBuf,
    min_free_space: u64,
}

impl Room {
    pub(crate) fn new(folder: &Path, min_free_space: u64) -> Self {
        let min_free_space =
            min_free_space.min(fs4::total_space(folder).map_or(u64::MAX, |total| total / LARGEST_SHARE));
        Self { folder: folder.to_owned(), min_free_space }
    }

    /// A file system that does not tell is taken to have enough.
    pub(crate) fn available(&self) -> u64 {
        fs4::statvfs(&self.folder)
            .ok()
            .filter(|disk| disk.total_space() > 0)
            .map_or(u64::MAX, |disk| disk.available_space())
    }

    fn resize_reserve(&self, size: u64) -> std::io::Result<()> {
        let path = self.folder.join(RESERVE_FILE);
        let present = fs::metadata(&path).map_or(0, |file| file.len());
        if size == present || (size > present && self.available() < 4 * size) {
            return Ok(());
        }
        let mut file = fs::File::options().create(true).append(true).open(path)?;
        if size < present { file.set_len(size) } else { file.write_all(&vec![0; (size - present) as usize]) }
    }

    /// Whether there was one.
    pub(crate) fn give_up_reserve(&self) -> bool {
        fs::remove_file(self.folder.join(RESERVE_FILE)).is_ok()
    }
}

impl EmbeddedStore {
    /// It covers the pages that SQLite has yet to move from its log, and the rewriting of the small writes.
    pub(crate) fn keep_reserve(&self) {
        let resize = || {
            let unmoved = self.catalogue_size()?.saturating_sub(fs::metadata(self.folder.join(FILE_NAME))?.len());
            let small_writes = self.number("SELECT coalesce(sum(length(content)), 0) FROM segments")? as u64;
            let size = RESERVE_BYTES + (unmoved + 2 * small_writes).next_multiple_of(RESERVE_BYTES);
            Ok::<_, StoreError>(self.room.resize_reserve(size)?)
        };
        _ = resize().inspect_err(|error| tracing::debug!(%error, "cannot keep a reserve"));
    }

    /// After `bytes` more, there must still be room to rewrite the largest segment, and the catalogue.
    pub(crate) fn ensure_room_for(&self, bytes: u64) -> Result<()> {
        let largest = (self.number("SELECT coalesce(max(size), 0) FROM segments")? as u64).max(bytes);
        let kept_free = self.room.min_free_space.max(largest + self.catalogue_size()?);
        if self.room.available() < kept_free + bytes { Err(StoreError::Full) } else { Ok(()) }
    }

    /// On a full disk, gives up the reserve and then indexes until `work` fits.
    pub(crate) fn making_room<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let drop_an_index = || {
                Ok::<_, StoreError>(
                    self.segment_rows("content IS NULL")?.iter().any(|row| self.segments.drop_index(row.id)),
                )
            };
            match work() {
                Err(StoreError::Full) if self.room.give_up_reserve() || drop_an_index()? => _ = self.writer.rest(),
                result => return result,
            }
        }
    }
}

//! The parts of an open data folder. The files in `backend` implement the backend's traits on them.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use whyred_store::{Result, SegmentId, StoreError};

use crate::catalogue::pins::PinCounts;
use crate::catalogue::pool::Readers;
use crate::catalogue::sqlite::FILE_NAME;
use crate::catalogue::writer::Writer;
use crate::disk_space::{DiskSpace, RESERVE_BYTES};
use crate::epoch::CurrentEpoch;
use crate::jobs::Indexer;
use crate::reader::{Caches, Reader};
use crate::segments::Segments;

/// How long a purge waits for readers to let go of what it is erasing.
const READERS_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The embedded backend: a store in one data folder, which only this process has open.
pub struct EmbeddedBackend {
    pub(crate) folder: PathBuf,
    pub(crate) indexer: Indexer,
    pub(crate) readers: Arc<Readers>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) segments: Arc<Segments>,
    pub(crate) epoch: CurrentEpoch,
    pub(crate) caches: Caches,
    pub(crate) disk: DiskSpace,
    pub(crate) pins: PinCounts,
    /// When the store was opened, or last got text.
    pub(crate) written_at: Mutex<Instant>,
    /// When upkeep may next build block indexes. It is None until upkeep has first looked for missing ones.
    pub(crate) next_index_try: Mutex<Option<Instant>>,
}

impl EmbeddedBackend {
    /// Starts to read at the latest commit.
    pub(crate) fn begin_reading(&self) -> Result<Reader<'_>> {
        Reader::new(&self.indexer, &self.segments, &self.caches, self.epoch.join())
    }

    /// Deals with the files of segments whose commit ended in this error.
    ///
    /// Only a full disk proves that a commit failed. After another error, the next purge or start-up finds out.
    pub(crate) fn abandon(&self, error: &StoreError, segments: impl IntoIterator<Item = SegmentId>) {
        match error {
            StoreError::Full => segments.into_iter().for_each(|id| self.segments.remove(id)),
            _ => self.segments.doubtful.lock().extend(segments),
        }
    }

    /// Returns the size of the catalogue, with the pages that are still in its write-ahead log.
    pub(crate) fn catalogue_size(&self) -> Result<u64> {
        Ok(self.readers.number("PRAGMA page_count")? * self.readers.number("PRAGMA page_size")?)
    }

    /// Sizes the reserve file to cover the pages that SQLite has yet to move from its log, and a rewrite of the small
    /// writes. A failure only leaves less space for deleting on a full disk.
    pub(crate) fn keep_reserve(&self) {
        let resize = || {
            let unmoved = self.catalogue_size()?.saturating_sub(fs::metadata(self.folder.join(FILE_NAME))?.len());
            let small_writes = self.readers.number("SELECT coalesce(sum(length(content)), 0) FROM segments")?;
            let size = RESERVE_BYTES + (unmoved + 2 * small_writes).next_multiple_of(RESERVE_BYTES);
            Ok::<_, StoreError>(self.disk.resize_reserve(size)?)
        };
        if let Err(error) = resize() {
            tracing::debug!(%error, "cannot keep a reserve");
        }
    }
}

/// Polls until readers have let go of something, which `is_released` tells.
pub(crate) fn wait_for_readers(mut is_released: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + READERS_TIMEOUT;
    while !is_released()? {
        if Instant::now() > deadline {
            return Err(StoreError::Failed("a backup or a long search is still reading it".to_owned()));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

impl Drop for EmbeddedBackend {
    fn drop(&mut self) {
        self.indexer.close();
        _ = self.writer.release_space();
        self.keep_reserve();
    }
}

//! The folder of segment files and their block indexes.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use positioned_io::ReadAt;
use roaring::RoaringBitmap;
use whyred_query::Prefilter;
use whyred_store::{Blob, Cache, NewSegment, Result, Segment, SegmentId, StoreError};

use crate::blocks::BlockIndex;
use crate::files::{remove_folder, size_below, sync_folder};

pub(crate) const FOLDER_NAME: &str = "segments";
/// The extension of a segment's file.
pub(crate) const TEXT: &str = "text";
/// The extension of the folder of a segment's block index.
pub(crate) const INDEX: &str = "index";
/// The extension of a block index that is being built beside the one in use.
const NEW_INDEX: &str = "new-index";
/// The extension of a backup's copy of the catalogue, which has a segment's id so that it is swept away after a crash.
pub(crate) const COPY: &str = "copy";
/// How many segments stay open between searches. Each takes a file descriptor, or the memory of a small write.
const MAX_OPEN_SEGMENTS: usize = 768;
/// How many block indexes stay open. Each takes a few mappings of files, and no file descriptor.
const MAX_OPEN_INDEXES: usize = 4096;

/// Writes, opens and removes the files of segments.
pub(crate) struct Segments {
    folder: PathBuf,
    pub(crate) cache: Arc<Cache>,
    next_id: AtomicU64,
    open: quick_cache::sync::Cache<SegmentId, Arc<Segment>>,
    /// The block index of each segment that a search has asked about, or None if the segment must be scanned.
    indexes: quick_cache::sync::Cache<SegmentId, Option<Arc<BlockIndex>>>,
    /// The segments whose commit or removal failed, so that their files may or may not belong to the store.
    pub(crate) doubtful: Mutex<HashSet<SegmentId>>,
    /// The segments whose block index is missing or damaged. Searches scan them until upkeep has built it again.
    pub(crate) unindexed: Mutex<BTreeSet<SegmentId>>,
    /// Held while the block index of a published segment is replaced or dropped.
    replacing_index: Mutex<()>,
}

impl Segments {
    /// Opens the folder of segments, and removes the files of every segment that is not `live`.
    pub(crate) fn open(data: &Path, live: &HashSet<SegmentId>, cache_bytes: u64) -> Result<Self> {
        let segments = Self {
            folder: data.join(FOLDER_NAME),
            cache: Arc::new(Cache::new(cache_bytes)),
            next_id: AtomicU64::new(live.iter().max().map_or(1, |id| id + 1)),
            open: quick_cache::sync::Cache::new(MAX_OPEN_SEGMENTS),
            indexes: quick_cache::sync::Cache::new(MAX_OPEN_INDEXES),
            doubtful: Mutex::default(),
            unindexed: Mutex::default(),
            replacing_index: Mutex::default(),
        };
        if !segments.folder.exists() {
            fs::create_dir(&segments.folder)?;
            sync_folder(data)?;
            // The data folder is new too. Its parent may be one that cannot be read.
            _ = sync_folder(&data.join(".."));
        }
        for &id in ids_on_disk(data)?.difference(live) {
            segments.remove(id);
        }
        Ok(segments)
    }

    /// Gives the bytes of a segment an id. Unless the segment is a small write, it also becomes a durable file.
    pub(crate) fn write(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment> {
        let new = NewSegment::new(self.new_id(), bytes, min_indexed_size, self.cache.clone())?;
        if !new.info.is_small {
            let write = || {
                let mut file = File::create(self.path(new.info.id, TEXT))?;
                file.write_all(&new.bytes)?;
                file.sync_all()?;
                sync_folder(&self.folder)
            };
            write().inspect_err(|_| self.remove(new.info.id))?;
        }
        Ok(new)
    }

    /// Builds the block index of a new segment, and returns its size. Without an index a segment is only slower, so a
    /// failure leaves the index to upkeep.
    pub(crate) fn index_new(&self, id: SegmentId, segment: &Segment) -> u64 {
        if self.build_index(id, segment, INDEX).is_err() {
            self.unindexed.lock().insert(id);
        }
        size_below(&self.path(id, INDEX))
    }

    /// Builds the block index of a published segment beside the one in use, and then puts it in that one's place.
    ///
    /// The caller must keep the segment from being removed meanwhile, or the new index would outlive it.
    pub(crate) fn rebuild_index(&self, id: SegmentId, segment: &Segment) -> Result<()> {
        let _one_at_a_time = self.replacing_index.lock();
        if fs4::available_space(&self.folder)? < 4 * fs::metadata(self.path(id, TEXT))?.len() {
            return Err(StoreError::Full);
        }
        self.build_index(id, segment, NEW_INDEX)?;
        remove_folder(&self.path(id, INDEX))?;
        fs::rename(self.path(id, NEW_INDEX), self.path(id, INDEX))?;
        self.open.remove(&id);
        self.indexes.remove(&id);
        self.unindexed.lock().remove(&id);
        Ok(())
    }

    /// Deletes a segment's block index to free disk space. Returns false if it had none.
    pub(crate) fn drop_index(&self, id: SegmentId) -> bool {
        let _one_at_a_time = self.replacing_index.lock();
        let had_index = fs::remove_dir_all(self.path(id, INDEX)).is_ok();
        self.indexes.remove(&id);
        self.unindexed.lock().insert(id);
        had_index
    }

    /// Returns an id that is higher than that of any segment so far.
    pub(crate) fn new_id(&self) -> SegmentId {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Opens a segment, unless it is open. `content` fetches a small write from the catalogue, and gives None for a file.
    pub(crate) fn get(&self, id: SegmentId, content: impl FnOnce() -> Result<Option<Vec<u8>>>) -> Result<Arc<Segment>> {
        self.cache.note_use();
        self.open.get_or_insert_with(&id, || self.open_uncached(id, content()?).map(Arc::new))
    }

    /// Returns the blocks that a segment's index proposes, or None if the segment must be scanned. It does not open the
    /// segment. `is_small` says whether the segment is a small write, which has no index.
    pub(crate) fn candidates(
        &self,
        id: SegmentId,
        is_small: impl FnOnce() -> Result<bool>,
        prefilter: &Prefilter,
    ) -> Result<Option<RoaringBitmap>> {
        let give_up = |error: &StoreError| {
            tracing::debug!(segment = id, %error, "scanning a segment without its index");
            self.unindexed.lock().insert(id);
        };
        let open = || BlockIndex::open(&self.path(id, INDEX), fs::metadata(self.path(id, TEXT))?.len()).map(Arc::new);
        let open_unless_small =
            || Ok::<_, StoreError>(if is_small()? { None } else { open().inspect_err(give_up).ok() });
        let index = self.indexes.get_or_insert_with(&id, open_unless_small)?;
        Ok(index.and_then(|index| index.candidates(prefilter).inspect_err(give_up).ok()))
    }

    /// Opens a segment as it is on disk now. `content` has the bytes of a small write.
    pub(crate) fn open_uncached(&self, id: SegmentId, content: Option<Vec<u8>>) -> Result<Segment> {
        let blob: Box<dyn Blob> = match content {
            Some(bytes) => Box::new(Arc::new(bytes)),
            None => {
                let file = File::open(self.path(id, TEXT)).map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound => StoreError::Damaged(format!("segment {id}: its file is missing")),
                    _ => StoreError::Unavailable(format!("segment {id}: its file cannot be opened: {error}")),
                })?;
                Box::new(FileBlob { size: file.metadata()?.len(), file })
            }
        };
        Segment::open(format!("segment {id}"), blob, self.cache.clone())
    }

    /// Removes the files of a segment. If one stays behind, the segment is noted as doubtful.
    pub(crate) fn remove(&self, id: SegmentId) {
        self.open.remove(&id);
        self.indexes.remove(&id);
        self.unindexed.lock().remove(&id);
        let files = [TEXT, COPY].map(|extension| fs::remove_file(self.path(id, extension)));
        let folders = [INDEX, NEW_INDEX].map(|extension| fs::remove_dir_all(self.path(id, extension)));
        for error in files.into_iter().chain(folders).filter_map(io::Result::err) {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(segment = id, %error, "cannot remove a segment");
                self.doubtful.lock().insert(id);
            }
        }
    }

    pub(crate) fn path(&self, id: SegmentId, extension: &str) -> PathBuf {
        self.folder.join(file_name(id, extension))
    }

    fn build_index(&self, id: SegmentId, segment: &Segment, extension: &str) -> Result<()> {
        let folder = self.path(id, extension);
        BlockIndex::build(&folder, segment).inspect_err(|error| {
            tracing::warn!(segment = id, %error, "cannot build an index");
            _ = remove_folder(&folder);
        })
    }
}

/// Returns the name of one of a segment's files or folders.
pub(crate) fn file_name(id: SegmentId, extension: &str) -> String {
    format!("{id:08}.{extension}")
}

/// Returns the ids of all segments that have a file in a data folder.
pub(crate) fn ids_on_disk(data: &Path) -> io::Result<HashSet<SegmentId>> {
    let entries = match fs::read_dir(data.join(FOLDER_NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(HashSet::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let id = |entry: fs::DirEntry| match entry.file_name().to_str()?.split_once('.')? {
        (number, TEXT | INDEX | NEW_INDEX | COPY) => number.parse().ok(),
        _ => None,
    };
    Ok(entries.into_iter().filter_map(id).collect())
}

/// A segment's file, as bytes that can be read at any offset.
struct FileBlob {
    file: File,
    size: u64,
}

impl Blob for FileBlob {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(offset, buffer).map_err(StoreError::of_reading)
    }
}

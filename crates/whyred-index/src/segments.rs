//! The folder of segment files and their indexes.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use whyred_model::Digest;
use whyred_query::Check;
use whyred_store::{Blob, Cache, Result, Segment, SegmentId, StoreError};

use crate::gram_index::GramIndex;
use crate::index_slot::IndexSlot;

pub(crate) const FOLDER_NAME: &str = "segments";
const CACHE_KEPT_FOR: Duration = Duration::from_secs(30);
pub(crate) const TEXT: &str = "text";
pub(crate) const INDEX: &str = "index";
/// A backup's copy of the catalogue, which has an id so that it is swept away after a crash.
pub(crate) const COPY: &str = "copy";

pub(crate) struct Segments {
    folder: PathBuf,
    cache: Arc<Cache>,
    /// When a segment was last asked for, unless the cache has been emptied since.
    used_at: Mutex<Option<Instant>>,
    next_id: AtomicU64,
    open: Mutex<HashMap<SegmentId, Arc<Slot>>>,
    /// Those whose commit or removal failed.
    pub(crate) doubtful: Mutex<HashSet<SegmentId>>,
}

/// Each segment has its own locks, so that opening one holds up no search of another.
#[derive(Default)]
struct Slot {
    segment: Mutex<Option<OpenSegment>>,
    index: Arc<IndexSlot>,
}

/// A segment that the catalogue is about to publish.
pub(crate) struct NewSegment {
    pub(crate) id: SegmentId,
    pub(crate) raw_size: u64,
    pub(crate) is_large: bool,
    pub(crate) digests: Vec<Digest>,
    /// Of its file and its index.
    pub(crate) size: u64,
    pub(crate) checksum: u32,
    /// For a small write, which has no file.
    pub(crate) content: Option<Vec<u8>>,
    /// It is opened if the commit has to compare a log of it with another, and then only once.
    opened: OnceLock<Result<Segment>>,
}

#[derive(Clone)]
pub(crate) struct OpenSegment {
    id: SegmentId,
    pub(crate) segment: Arc<Segment>,
    /// A small write has no index, and is scanned.
    index: Option<Arc<IndexSlot>>,
}

impl Segments {
    /// Removes the files of every segment that is not `live`.
    pub(crate) fn open(data: &Path, live: &HashSet<SegmentId>, cache_bytes: u64) -> Result<Self> {
        let next_id = AtomicU64::new(live.iter().max().map_or(1, |id| id + 1));
        let segments = Self {
            folder: data.join(FOLDER_NAME),
            cache: Arc::new(Cache::new(cache_bytes)),
            used_at: Mutex::default(),
            next_id,
            open: Mutex::default(),
            doubtful: Mutex::default(),
        };
        if !segments.folder.exists() {
            fs::create_dir(&segments.folder)?;
            sync_folder(data)?;
            // The data folder is new too. Its parent may be one that cannot be read.
            _ = sync_folder(&data.join(".."));
        }
        ids_on_disk(data)?.difference(live).for_each(|&id| segments.remove(id));
        Ok(segments)
    }

    /// Gives the segment an id. From `min_file_raw_size` on it becomes a durable file with an index.
    pub(crate) fn prepare(&self, bytes: Vec<u8>, min_file_raw_size: u64) -> Result<NewSegment> {
        let id = self.new_id();
        let bytes = Arc::new(bytes);
        let segment = self.read(id, Box::new(bytes.clone()))?;
        let mut new = NewSegment {
            id,
            raw_size: segment.raw_size(),
            is_large: segment.is_large(),
            digests: segment.digests().collect(),
            size: 0,
            checksum: crc32fast::hash(&bytes),
            content: None,
            opened: OnceLock::new(),
        };
        if new.raw_size < min_file_raw_size {
            new.content = Some(bytes.to_vec());
            return Ok(new);
        }
        let write = || {
            let mut file = File::create(self.path(id, TEXT))?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            // Without its index a segment is only slower.
            _ = self.build_index(id, &segment);
            Ok(sync_folder(&self.folder)?)
        };
        write()
            .inspect_err(|_| self.remove(id))
            .map(|()| NewSegment { size: bytes.len() as u64 + size_below(&self.path(id, INDEX)), ..new })
    }

    /// Reads a chunk of a segment that is not published yet.
    pub(crate) fn raw_chunk_of(&self, new: &NewSegment, slot: u32) -> Result<Vec<u8>> {
        let opened = new.opened.get_or_init(|| self.open_bare(new.id, new.content.clone()));
        opened.as_ref().map_err(StoreError::clone)?.raw_chunk(slot)
    }

    /// Higher than that of any segment so far.
    pub(crate) fn new_id(&self) -> SegmentId {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// `content` fetches a small write from the catalogue, and gives none for a file.
    pub(crate) fn get(&self, id: SegmentId, content: impl FnOnce() -> Result<Option<Vec<u8>>>) -> Result<OpenSegment> {
        *self.used_at.lock() = Some(Instant::now());
        let slot = self.open.lock().entry(id).or_default().clone();
        let mut known = slot.segment.lock();
        if let Some(open) = &*known {
            return Ok(open.clone());
        }
        let content = content()?;
        let index = content.is_none().then(|| slot.index.clone());
        Ok(known.insert(OpenSegment { id, segment: Arc::new(self.open_bare(id, content)?), index }).clone())
    }

    pub(crate) fn empty_unused_cache(&self) {
        if self.used_at.lock().take_if(|time| time.elapsed() >= CACHE_KEPT_FOR).is_some() {
            self.cache.clear();
        }
    }

    /// A file that stays behind is swept away at the next start.
    pub(crate) fn remove(&self, id: SegmentId) {
        self.open.lock().remove(&id);
        let [text, copy] = [TEXT, COPY].map(|kind| fs::remove_file(self.path(id, kind)));
        for result in [text, copy, fs::remove_dir_all(self.path(id, INDEX))] {
            if let Err(error) = result
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(segment = id, %error, "cannot remove a segment");
                self.doubtful.lock().insert(id);
            }
        }
    }

    /// Whether it had one. It is built again when it is next needed.
    pub(crate) fn drop_index(&self, id: SegmentId) -> bool {
        let slot = self.open.lock().entry(id).or_default().clone();
        *slot.segment.lock() = None;
        slot.index.close(|| fs::remove_dir_all(self.path(id, INDEX)).is_ok())
    }

    /// Reads the bytes as they are now, past the cache and without an index. `content` is that of a small write.
    pub(crate) fn open_bare(&self, id: SegmentId, content: Option<Vec<u8>>) -> Result<Segment> {
        if let Some(bytes) = content {
            return self.read(id, Box::new(Arc::new(bytes)));
        }
        let file = File::open(self.path(id, TEXT)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => StoreError::Damaged(format!("segment {id}: its file is missing")),
            _ => StoreError::Unavailable(format!("segment {id}: its file cannot be opened: {error}")),
        })?;
        self.read(id, Box::new(FileBlob { size: file.metadata()?.len(), file: Mutex::new(file) }))
    }

    /// `error` says why the index that is there cannot be used.
    fn rebuild_index(&self, id: SegmentId, segment: &Segment, error: &StoreError) -> Result<GramIndex> {
        let path = self.path(id, INDEX);
        if fs4::available_space(&self.folder)? < 4 * fs::metadata(self.path(id, TEXT))?.len() {
            return Err(StoreError::Full);
        } else if path.exists() {
            tracing::warn!(segment = id, %error, "rebuilding an index");
        }
        self.build_index(id, segment).and_then(|()| GramIndex::open(&path, segment))
    }

    fn build_index(&self, id: SegmentId, segment: &Segment) -> Result<()> {
        GramIndex::build(&self.path(id, INDEX), segment).inspect_err(|error| {
            tracing::warn!(segment = id, %error, "cannot build an index");
            _ = fs::remove_dir_all(self.path(id, INDEX));
        })
    }

    fn read(&self, id: SegmentId, blob: Box<dyn Blob>) -> Result<Segment> {
        Segment::open(format!("segment {id}"), blob, self.cache.clone())
    }

    pub(crate) fn path(&self, id: SegmentId, extension: &str) -> PathBuf {
        self.folder.join(file_name(id, extension))
    }
}

pub(crate) fn file_name(id: SegmentId, extension: &str) -> String {
    format!("{id:08}.{extension}")
}

pub(crate) fn size_below(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten().filter_map(|entry| fs::metadata(entry.path()).ok());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}

pub(crate) fn ids_on_disk(data: &Path) -> io::Result<HashSet<SegmentId>> {
    let entries = match fs::read_dir(data.join(FOLDER_NAME)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(HashSet::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let id = |entry: fs::DirEntry| match entry.file_name().to_str()?.split_once('.')? {
        (number, TEXT | INDEX | COPY) => number.parse().ok(),
        _ => None,
    };
    Ok(entries.into_iter().filter_map(id).collect())
}

/// Makes the names in a folder durable, where the system needs to be told.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

impl OpenSegment {
    /// Gives the segment's index, or None if the segment must be scanned. An error of `check` ends a wait for the index.
    pub(crate) fn index(&self, epoch: &Arc<Epoch>, check: Check<'_, StoreError>) -> Result<Option<Arc<GramIndex>>> {
        let Some(slot) = &self.index else { return Ok(None) };
        let open = || GramIndex::open(&epoch.segments.path(self.id, INDEX), &self.segment);
        // A rebuild holds the epoch, so that it cannot leave an index behind for a segment that has been erased.
        let (id, segment, epoch) = (self.id, self.segment.clone(), epoch.clone());
        slot.get(open, move |error| epoch.segments.rebuild_index(id, &segment, &error), check)
    }
}

struct FileBlob {
    file: Mutex<File>,
    size: u64,
}

impl Blob for FileBlob {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer)).map_err(StoreError::of_reading)
    }
}

/// The time between two compactions. Every snapshot holds the epoch that it began in, and each epoch
/// holds the next, so replaced segments outlast all snapshots that can still ask for them.
pub(crate) struct Epoch {
    segments: Arc<Segments>,
    ending: OnceLock<(Vec<SegmentId>, Arc<Epoch>)>,
}

impl Epoch {
    pub(crate) fn new(segments: Arc<Segments>) -> Arc<Self> {
        Arc::new(Self { segments, ending: OnceLock::new() })
    }

    /// Gives the next epoch.
    pub(crate) fn end(&self, replaced: Vec<SegmentId>) -> Arc<Self> {
        self.ending.get_or_init(|| (replaced, Self::new(self.segments.clone()))).1.clone()
    }
}

impl Drop for Epoch {
    fn drop(&mut self) {
        self.ending.get().iter().flat_map(|(replaced, _)| replaced).for_each(|&id| self.segments.remove(id));
    }
}

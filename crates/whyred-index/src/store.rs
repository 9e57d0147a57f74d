//! The embedded backend's parts, put together.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use walkdir::WalkDir;
use whyred_model::{Digest, Record};
use whyred_store::{
    Backend, Diagnoses, Result, SavedQuery, SegmentId, SegmentWriter, Snapshot, StoreError, Stored, Usage, Write,
};

use crate::catalogue::{self, Sql};
use crate::compaction::{self, SegmentRow};
use crate::segments::{self, Epoch, NewSegment, Segments};
use crate::snapshot::{CatalogueSnapshot, Readers};
use crate::writer::Writer;
use crate::{marks, merging, saved};

/// With this many small writes unfolded, a new one has to wait for the folding.
const MAX_PENDING: i64 = 8 * compaction::PENDING_COUNT as i64;

const QUIET_AFTER: Duration = Duration::from_secs(5);

pub struct EmbeddedStore {
    folder: PathBuf,
    readers: Readers,
    writer: Writer,
    segments: Arc<Segments>,
    epoch: Mutex<Arc<Epoch>>,
    compacting: Mutex<()>,
    /// When the store was opened, or last got text.
    written_at: Mutex<Instant>,
}

impl EmbeddedStore {
    /// Opens the store in an existing folder, or starts one there. No other process may have it open.
    pub fn open(folder: &Path, cache_bytes: u64) -> Result<Self> {
        let writer = Writer::new(catalogue::open_for_writing(folder, segments::ids_on_disk(folder)?.is_empty())?);
        let live: HashSet<SegmentId> = writer.transact(|connection| {
            // What an interrupted ingestion had published of a file that it never finished.
            connection.run("DELETE FROM chunks WHERE NOT is_named", [])?;
            connection.run("DELETE FROM segments WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE segment = id)", [])?;
            Ok(connection
                .all("SELECT id FROM segments", [], |row| Ok(row.get::<_, i64>(0)? as SegmentId))?
                .into_iter()
                .collect())
        })?;
        let segments = Arc::new(Segments::open(folder, &live, cache_bytes)?);
        let epoch = Mutex::new(Epoch::new(segments.clone()));
        Ok(Self {
            folder: folder.to_owned(),
            readers: Readers::new(folder),
            writer,
            segments,
            epoch,
            compacting: Mutex::default(),
            written_at: Mutex::new(Instant::now()),
        })
    }

    fn catalogue_snapshot(&self) -> Result<CatalogueSnapshot<'_>> {
        let epoch = self.epoch.lock().clone();
        Ok(self.readers.snapshot(&self.segments, epoch)?)
    }

    /// Writes the live chunks of `old` to new segments.
    fn rewrite(&self, old: &[SegmentId], new: &mut Vec<NewSegment>) -> Result<()> {
        let mut open: Option<SegmentWriter> = None;
        for &id in old {
            // A snapshot that lasted the whole rewrite would keep SQLite from reusing its log.
            let snapshot = self.catalogue_snapshot()?;
            let chunks: Vec<(u32, [u8; 16])> = snapshot.catalogue.all(
                "SELECT slot, digest FROM chunks WHERE segment = ? ORDER BY slot",
                [id as i64],
                |row| row.try_into(),
            )?;
            let source = snapshot.segment(id)?;
            drop(snapshot);
            for (slot, digest) in chunks {
                let mut writer = open.take().unwrap_or_default();
                writer.add_chunk(Digest::from_bytes(digest), &source.segment().raw_chunk(slot)?)?;
                if writer.is_full() {
                    new.push(self.segments.prepare(writer.finish()?, 0)?);
                } else {
                    open = Some(writer);
                }
            }
        }
        if let Some(writer) = open {
            new.push(self.segments.prepare(writer.finish()?, 0)?);
        }
        Ok(())
    }

    /// Only a full disk proves that a commit failed. After another error the next start-up sweeps.
    fn discard(&self, error: &StoreError, unpublished: impl IntoIterator<Item = SegmentId>) {
        if matches!(error, StoreError::Full) {
            unpublished.into_iter().for_each(|id| self.segments.remove(id));
        }
    }

    fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.readers.begin()?.value(sql, [])?.unwrap_or_default())
    }

    fn pending_count(&self) -> Result<i64> {
        self.number("SELECT count(*) FROM segments WHERE content IS NOT NULL")
    }
}

impl Backend for EmbeddedStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(self.catalogue_snapshot()?))
    }

    fn has_chunk(&self, digest: Digest) -> Result<bool> {
        Ok(self.readers.begin()?.value::<i64>("SELECT no FROM chunks WHERE digest = ?", [digest.to_bytes()])?.is_some())
    }

    fn raw_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let snapshot = self.catalogue_snapshot()?;
        let sql = "SELECT segment, slot FROM chunks WHERE digest = ?";
        let place: Option<(i64, u32)> = snapshot.catalogue.all(sql, [digest.to_bytes()], |row| row.try_into())?.pop();
        let (segment, slot) = place.ok_or_else(|| StoreError::Damaged(format!("chunk {digest} is missing")))?;
        snapshot.segment(segment as SegmentId)?.segment().raw_chunk(slot)
    }

    fn stream(&self, name: Digest) -> Result<Option<Record>> {
        Ok(merging::load(&*self.readers.begin()?, "stream = ?", name.to_bytes())?
            .pop()
            .map(|(_, stored)| stored.record))
    }

    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(marks::list(&*self.readers.begin()?, prefix)?)
    }

    fn commit(&self, mut write: Write) -> Result<Vec<Stored>> {
        if self.pending_count()? >= MAX_PENDING {
            self.tidy()?;
        }
        let segment =
            write.segment.take().map(|bytes| self.segments.prepare(bytes, compaction::SMALL_WRITE)).transpose()?;
        let id = segment.as_ref().map(|segment| segment.id);
        let stored = self.writer.publish(segment, write).inspect_err(|error| self.discard(error, id));
        if id.is_some() {
            *self.written_at.lock() = Instant::now();
        }
        stored
    }

    fn put_diagnoses(&self, diagnoses: Diagnoses) -> Result<()> {
        Ok(self.writer.derive(|records| records.put_diagnoses(diagnoses))?)
    }

    fn rederive(&self) -> Result<()> {
        Ok(self.writer.derive(|records| records.rederive())?)
    }

    fn tidy(&self) -> Result<()> {
        let _one_at_a_time = self.compacting.lock();
        self.segments.empty_unused_cache();
        loop {
            let rows = self.readers.begin()?.all(
                "SELECT id, raw_size, content IS NOT NULL, is_large FROM segments ORDER BY id",
                [],
                |row| {
                    let (id, raw_size, is_pending, is_large): (i64, i64, bool, bool) = row.try_into()?;
                    Ok(SegmentRow { id: id as SegmentId, raw_size: raw_size as u64, is_pending, is_large })
                },
            )?;
            let is_quiet = self.written_at.lock().elapsed() >= QUIET_AFTER;
            let old = compaction::due(&rows, is_quiet);
            if old.is_empty() {
                return if is_quiet { Ok(self.writer.rest()?) } else { Ok(()) };
            }
            let mut new = Vec::new();
            self.rewrite(&old, &mut new)
                .inspect_err(|_| new.iter().for_each(|segment| self.segments.remove(segment.id)))?;
            let replaced = self.writer.replace(&old, &new).map_err(StoreError::from);
            replaced.inspect_err(|error| self.discard(error, new.iter().map(|segment| segment.id)))?;
            tracing::debug!(from = old.len(), to = new.len(), "compacted segments");
            let ended = self.epoch.lock().clone();
            *self.epoch.lock() = ended.end(old);
        }
    }

    fn usage(&self) -> Result<Usage> {
        let files =
            WalkDir::new(&self.folder).into_iter().flatten().filter_map(|entry| std::fs::metadata(entry.path()).ok());
        Ok(Usage {
            format_version: catalogue::FORMAT_VERSION,
            log_lines: self.number("SELECT coalesce(sum(log_lines), 0) FROM jobs")? as u64,
            log_bytes: self.number("SELECT coalesce(sum(log_bytes), 0) FROM jobs")? as u64,
            disk_bytes: files.filter(|file| file.is_file()).map(|file| file.len()).sum(),
            segments: self.number("SELECT count(*) FROM segments WHERE content IS NULL")? as u64,
            pending_writes: self.pending_count()? as u64,
        })
    }

    fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        Ok(saved::list(&*self.readers.begin()?)?)
    }

    fn put_saved(&self, queries: &[SavedQuery]) -> Result<()> {
        Ok(self.writer.transact(|connection| saved::put(connection, queries))?)
    }

    fn remove_saved(&self, name: &str) -> Result<()> {
        Ok(self.writer.transact(|connection| saved::remove(connection, name))?)
    }
}

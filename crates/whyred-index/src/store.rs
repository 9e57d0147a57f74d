//! The embedded backend's parts, put together.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::compaction::{MAX_PENDING, QUIET_AFTER, SMALL_WRITE, SegmentRow};
use whyred_store::{
    Backend, Checked, Claim, Diagnoses, Erasure, JobNo, Result, SavedQuery, SegmentId, Snapshot, StoreError, Stored,
    StoredRecord, Usage, Write,
};

use crate::catalogue::{self, Sql};
use crate::claims::{Claimed, OpenClaim, drop_unused_chunks};
use crate::compaction::Compactor;
use crate::room::{RESERVE_BYTES, Room};
use crate::segments::{self, Epoch, NewSegment, Segments};
use crate::snapshot::{CatalogueSnapshot, Readers};
use crate::writer::Writer;
use crate::{backup, marks, merging, saved};

const PURGE_RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// A segment whose own row is damaged is still named by its chunks. This jumps from one to the next in their index,
/// where `DISTINCT` would read an entry for every chunk.
const NAMED_SEGMENTS: &str = "
    WITH RECURSIVE used (id) AS (
        SELECT min(segment) FROM chunks
        UNION ALL SELECT (SELECT min(segment) FROM chunks WHERE segment > used.id) FROM used WHERE id NOT NULL
    )
    SELECT id FROM used WHERE id NOT NULL UNION SELECT id FROM segments";

pub struct EmbeddedStore {
    pub(crate) folder: PathBuf,
    pub(crate) readers: Readers,
    pub(crate) writer: Writer,
    pub(crate) segments: Arc<Segments>,
    pub(crate) room: Room,
    pub(crate) epoch: Mutex<Arc<Epoch>>,
    pub(crate) compactor: Mutex<Compactor>,
    pub(crate) claimed: Mutex<Claimed>,
    pub(crate) purging: Mutex<()>,
    /// When to look for a removal that a crash or an error cut short.
    next_purge: Mutex<Instant>,
    /// When the store was opened, or last got text.
    written_at: Mutex<Instant>,
}

impl EmbeddedStore {
    /// Opens the store in an existing folder, or starts one there. No other process may have it open.
    pub fn open(folder: &Path, cache_bytes: u64, min_free_space: u64) -> Result<Self> {
        if folder.join(backup::MANIFEST).exists() {
            return Err(StoreError::Failed(
                "it is a backup, which opening would change; use `whyred restore`".to_owned(),
            ));
        }
        let (room, may_create) = (Room::new(folder, min_free_space), segments::ids_on_disk(folder)?.is_empty());
        let connection = match catalogue::open_for_writing(folder, may_create).map_err(StoreError::from) {
            Err(StoreError::Full) if room.give_up_reserve() => catalogue::open_for_writing(folder, may_create)?,
            opened => opened?,
        };
        let writer = Writer::new(connection);
        // What an interrupted ingestion had published of a file that it never finished.
        let swept = writer.transact(|connection| {
            drop_unused_chunks(connection, &Claimed::default())?;
            connection.run("DELETE FROM segments WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE segment = id)", [])
        });
        if let Err(error) = swept.map_err(StoreError::from) {
            tracing::warn!(%error, "cannot sweep the catalogue");
        }
        let id = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(0)? as SegmentId);
        let live = writer.transact(|connection| connection.all(NAMED_SEGMENTS, [], id))?;
        let segments = Arc::new(Segments::open(folder, &HashSet::from_iter(live), cache_bytes)?);
        let store = Self {
            folder: folder.to_owned(),
            readers: Readers::new(folder),
            writer,
            epoch: Mutex::new(Epoch::new(segments.clone())),
            segments,
            room,
            compactor: Mutex::default(),
            claimed: Mutex::default(),
            purging: Mutex::default(),
            next_purge: Mutex::new(Instant::now()),
            written_at: Mutex::new(Instant::now()),
        };
        store.upgrade().map(|()| store)
    }

    fn catalogue_snapshot(&self) -> Result<CatalogueSnapshot<'_>> {
        let epoch = self.epoch.lock().clone();
        Ok(self.readers.snapshot(&self.segments, epoch)?)
    }

    /// Only a full disk proves that a commit failed. After another error the next purge or start-up sweeps.
    pub(crate) fn discard(&self, error: &StoreError, unpublished: impl IntoIterator<Item = SegmentId>) {
        match error {
            StoreError::Full => unpublished.into_iter().for_each(|id| self.segments.remove(id)),
            _ => self.segments.doubtful.lock().extend(unpublished),
        }
    }

    pub(crate) fn number(&self, sql: &str) -> Result<i64> {
        Ok(self.readers.begin()?.value(sql, [])?.unwrap_or_default())
    }

    pub(crate) fn catalogue_size(&self) -> Result<u64> {
        Ok((self.number("PRAGMA page_count")? * self.number("PRAGMA page_size")?) as u64)
    }

    /// Reads a chunk that is stored, or that lies in one of the segments which are about to be published.
    fn raw_chunk_among(&self, new: &[&NewSegment], digest: Digest) -> Result<Vec<u8>> {
        for segment in new {
            if let Some(slot) = segment.digests.iter().position(|&known| known == digest) {
                return self.segments.raw_chunk_of(segment, slot as u32);
            }
        }
        self.raw_chunk(digest)
    }

    fn is_quiet(&self) -> bool {
        self.written_at.lock().elapsed() >= QUIET_AFTER
    }

    /// Builds a segment's index anew, and puts the places of its chunks right.
    fn reindex_segment(&self, id: SegmentId) -> Result<()> {
        self.segments.drop_index(id);
        self.catalogue_snapshot()?.ensure_index(id)?;
        let digests: Vec<Digest> = self.catalogue_snapshot()?.segment(id)?.digests().collect();
        let sql = "UPDATE chunks SET slot = ?1 WHERE digest = ?2 AND segment = ?3 AND slot != ?1";
        Ok(self.writer.transact(|connection| {
            (0u32..)
                .zip(digests)
                .try_for_each(|(slot, digest)| connection.run(sql, (slot, digest.to_bytes(), id as i64)).map(drop))
        })?)
    }

    fn pending_count(&self) -> Result<u64> {
        Ok(self.number("SELECT count(*) FROM segments WHERE content IS NOT NULL")? as u64)
    }
}

impl Drop for EmbeddedStore {
    fn drop(&mut self) {
        _ = self.writer.rest();
        self.keep_reserve();
    }
}

impl Backend for EmbeddedStore {
    fn snapshot(&self) -> Result<Box<dyn Snapshot + '_>> {
        Ok(Box::new(self.catalogue_snapshot()?))
    }

    fn claim(&self) -> Box<dyn Claim + '_> {
        Box::new(OpenClaim::new(self))
    }

    fn ensure_room(&self) -> Result<()> {
        self.ensure_room_for(0)
    }

    fn raw_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let snapshot = self.catalogue_snapshot()?;
        let sql = "SELECT segment, slot FROM chunks WHERE digest = ?";
        let place: Option<(i64, u32)> = snapshot.catalogue.all(sql, [digest.to_bytes()], |row| row.try_into())?.pop();
        let (segment, slot) = place.ok_or_else(|| StoreError::Damaged(format!("chunk {digest} is missing")))?;
        snapshot.segment(segment as SegmentId)?.raw_chunk(slot)
    }

    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>> {
        let catalogue = self.readers.begin()?;
        let load = |name: &Digest| merging::load(&catalogue, "stream = ?", name.to_bytes());
        names.iter().map(|name| Ok(load(name)?.pop().map(|(_, stored)| stored.record))).collect()
    }

    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>> {
        let catalogue = self.readers.begin()?;
        let load = |job| Ok(merging::load(&catalogue, "job = ?", job)?.into_iter().map(|(_, stored)| stored).collect());
        jobs.iter().map(load).collect()
    }

    fn runs(&self) -> Result<Vec<Facts>> {
        Ok(merging::run_facts(&*self.readers.begin()?, "true", [])?)
    }

    fn marks(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(marks::list(&*self.readers.begin()?, prefix)?)
    }

    fn marks_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        let catalogue = self.readers.begin()?;
        keys.iter().map(|key| Ok(marks::get(&catalogue, key)?)).collect()
    }

    fn commit(&self, mut write: Write) -> Result<Vec<Stored>> {
        if self.pending_count()? >= MAX_PENDING {
            self.compact(|| false)?;
        }
        if write.segment.is_some() || !write.records.is_empty() {
            self.ensure_room_for(write.segment.as_ref().map_or(0, |bytes| bytes.len() as u64))?;
        }
        let segment = write.segment.take().map(|bytes| self.segments.prepare(bytes, SMALL_WRITE)).transpose()?;
        let id = segment.as_ref().map(|segment| segment.id);
        let read_chunk = |new: &[&NewSegment], digest| self.raw_chunk_among(new, digest);
        let stored = self.writer.publish(segment, write, read_chunk).inspect_err(|error| self.discard(error, id));
        if id.is_some() {
            *self.written_at.lock() = Instant::now();
            self.keep_reserve();
        }
        stored
    }

    fn put_diagnoses(&self, diagnoses: Diagnoses) -> Result<()> {
        Ok(self.writer.derive(|_, records| records.put_diagnoses(diagnoses))?)
    }

    fn rederive(&self) -> Result<()> {
        for SegmentRow { id, .. } in self.segment_rows("true")? {
            let _unmoved = self.compactor.lock();
            match self.segment_rows(&format!("id = {id}"))?.iter().try_for_each(|_| self.reindex_segment(id)) {
                Err(error @ StoreError::Damaged(_)) => tracing::warn!(%error, "cannot index a segment"),
                other => other?,
            }
        }
        Ok(self.writer.derive(|_, records| records.rederive())?)
    }

    fn remove(&self, jobs: &[JobId], as_of: u64, erasure: Erasure) -> Result<u64> {
        self.hide(jobs, as_of, erasure)
    }

    fn purge(&self) -> Result<()> {
        self.erase()
    }

    fn check(&self) -> Result<Checked> {
        self.find_damage()
    }

    fn back_up(&self, to: &mut dyn std::io::Write) -> Result<()> {
        self.write_backup(to)
    }

    fn settled_size(&self) -> Result<u64> {
        let sql = "SELECT coalesce(sum(size + 2 * coalesce(length(content), 0)), 0) FROM segments";
        Ok(self.number(sql)? as u64 + self.catalogue_size()? + 2 * RESERVE_BYTES)
    }

    fn tidy(&self) -> Result<()> {
        self.segments.empty_unused_cache();
        self.keep_reserve();
        let (now, mut next_purge) = (Instant::now(), self.next_purge.lock());
        let is_purge_due = *next_purge <= now && !self.purging.is_locked();
        if is_purge_due {
            *next_purge = now + PURGE_RETRY_INTERVAL;
        }
        drop(next_purge);
        let purged = if is_purge_due { self.erase() } else { Ok(()) };
        self.compact(|| self.is_quiet())?;
        if self.is_quiet() {
            self.writer.rest()?;
        }
        purged
    }

    fn usage(&self) -> Result<Usage> {
        let mut usage = Usage::default();
        usage.format_version = catalogue::FORMAT_VERSION;
        usage.log_lines = self.number("SELECT coalesce(sum(log_lines), 0) FROM jobs")? as u64;
        usage.log_bytes = self.number("SELECT coalesce(sum(log_bytes), 0) FROM jobs")? as u64;
        usage.disk_bytes = segments::size_below(&self.folder);
        usage.segments = self.number("SELECT count(*) FROM segments WHERE content IS NULL")? as u64;
        usage.pending_writes = self.pending_count()?;
        Ok(usage)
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

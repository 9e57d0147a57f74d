//! The catalogue of a data folder, on SQLite.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use roaring::RoaringBitmap;
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::{
    BlobStore, Catalogue, ChunkPins, Diagnoses, Erasure, JobNo, Leases, NewSegment, Purge, Result, SavedQuery,
    SegmentId, SegmentInfo, SegmentSelection, StoreError, Stored, StoredRecord, Write,
};

use crate::catalogue::sqlite::{Sql, damaged};
use crate::catalogue::{entries, jobs, saved};
use crate::files::sync_folder;
use crate::segments::FOLDER_NAME;
use crate::store::{EmbeddedBackend, wait_for_readers};

/// Writers wait while the write-ahead log is being emptied, so each try is this short.
const TRUNCATE_TIMEOUT: Duration = Duration::from_millis(200);

impl Catalogue for EmbeddedBackend {
    fn publish(&self, write: Write, segment: Option<NewSegment>) -> Result<Vec<Option<Stored>>> {
        let new_segment = segment.as_ref().map(|segment| segment.info.id);
        let changes = write.records.len() + write.runs.len();
        let stored = self.writer.publish(write, segment, &|digest| self.read_chunk(digest));
        if let Err(error) = &stored {
            self.abandon(error, new_segment);
        }
        if new_segment.is_some() {
            *self.written_at.lock() = Instant::now();
            self.keep_reserve();
        }
        self.indexer.note_changes(changes);
        Ok(stored?.into_iter().map(Some).collect())
    }

    fn put_diagnoses(&self, diagnoses: &Diagnoses) -> Result<()> {
        self.writer.change_jobs(|tables| tables.put_diagnoses(diagnoses))?;
        self.indexer.note_changes(diagnoses.jobs.len());
        Ok(())
    }

    fn remove_jobs(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> Result<u64> {
        let removed = self.writer.change_jobs(|tables| {
            let mut removed = 0;
            // A job has had the number of one of its records, and never another.
            let mut numbers = RoaringBitmap::new();
            for &(id, as_of) in jobs {
                if let Some(records) = tables.remove_job(id, as_of)? {
                    removed += 1;
                    numbers.extend(records);
                }
            }
            let mut bytes = Vec::new();
            numbers.serialize_into(&mut bytes)?;
            tables.0.run("INSERT INTO purges (erasure, jobs) VALUES (?, ?)", (erasure as i64, bytes))?;
            Ok(removed)
        })?;
        self.indexer.note_changes(removed as usize);
        Ok(removed)
    }

    fn begin_purge(&self) -> Result<Option<Purge>> {
        let sql = "SELECT no, erasure, jobs FROM purges";
        let rows: Vec<(i64, i64, Option<Vec<u8>>)> = self.readers.begin()?.all(sql, [], |row| row.try_into())?;
        if rows.is_empty() {
            return Ok(None);
        }
        let mut purge = Purge { removals: Vec::new(), traceless: RoaringBitmap::new() };
        for (no, erasure, jobs) in rows {
            purge.removals.push(no as u64);
            if let Some(jobs) = jobs.filter(|_| erasure == Erasure::Traces as i64) {
                purge.traceless |= RoaringBitmap::deserialize_from(&jobs[..]).map_err(damaged)?;
            }
        }
        // The upload that has pinned an unused chunk may yet fail, and so leave that chunk to a later purge.
        if self.pins.drop_unused_chunks(&self.writer)? {
            purge.removals.clear();
        }
        Ok(Some(purge))
    }

    fn end_purge(&self, purge: &Purge) -> Result<()> {
        let doubtful = self.segments.doubtful.lock().clone();
        // SQLite overwrites what it deletes, but its write-ahead log still has the pages as they were before.
        let truncate_log = || wait_for_readers(|| Ok(self.writer.truncate_log(TRUNCATE_TIMEOUT)?));
        if !purge.traceless.is_empty() && self.readers.number("SELECT needs_vacuum FROM state")? == 1 {
            truncate_log()?;
            self.writer.vacuum_if_needed()?;
        }
        truncate_log()?;
        // With the log emptied, a commit that failed can no longer turn out to have happened.
        for id in doubtful {
            let is_published = self.begin_reading()?.has_segment(id)?;
            self.segments.doubtful.lock().remove(&id);
            if !is_published {
                self.segments.remove(id);
            }
            if self.segments.doubtful.lock().contains(&id) {
                return Err(StoreError::Failed(format!("the files of segment {id} cannot be removed")));
            }
        }
        sync_folder(&self.folder.join(FOLDER_NAME))?;
        Ok(self.writer.transact(|connection| {
            let mut removals = purge.removals.iter();
            removals.try_for_each(|&no| connection.run("DELETE FROM purges WHERE no = ?", [no as i64]).map(drop))
        })?)
    }

    fn replace_segments(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        let replaced = self.writer.replace_segments(old, new).map_err(StoreError::from);
        replaced.inspect_err(|error| self.abandon(error, new.iter().map(|segment| segment.info.id)))?;
        self.epoch.advance(old);
        Ok(())
    }

    fn segments(&self, selection: SegmentSelection) -> Result<Vec<SegmentInfo>> {
        let condition = match selection {
            SegmentSelection::All => "true",
            SegmentSelection::Mergeable => "content IS NOT NULL OR NOT is_large",
            SegmentSelection::Small => "content IS NOT NULL",
            SegmentSelection::WithDeadChunks => "slots > (SELECT count(*) FROM chunks WHERE segment = id)",
        };
        let sql = format!(
            "SELECT id, raw_size, size, content IS NOT NULL, is_large FROM segments WHERE {condition} ORDER BY id"
        );
        Ok(self.readers.begin()?.all(&sql, [], |row| {
            let (id, raw_size, size, is_small, is_large): (i64, i64, i64, bool, bool) = row.try_into()?;
            Ok(SegmentInfo { id: id as SegmentId, raw_size: raw_size as u64, size: size as u64, is_small, is_large })
        })?)
    }

    fn live_chunks(&self, segment: &SegmentInfo) -> Result<Vec<(u32, Digest)>> {
        let sql = "SELECT slot, digest FROM chunks WHERE segment = ? ORDER BY slot";
        Ok(self
            .readers
            .begin()?
            .all(sql, [segment.id as i64], |row| Ok((row.get(0)?, Digest::from_bytes(row.get(1)?))))?)
    }

    fn pin_chunks(&self) -> Box<dyn ChunkPins + '_> {
        Box::new(self.pins.start(&self.readers))
    }

    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>> {
        let catalogue = self.readers.begin()?;
        let load = |name: &Digest| jobs::load_records(&catalogue, "stream = ?", name.to_bytes());
        names.iter().map(|name| Ok(load(name)?.pop().map(|(_, stored)| stored.record))).collect()
    }

    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>> {
        let catalogue = self.readers.begin()?;
        let load = |job| jobs::load_records(&catalogue, "job = ?", job);
        jobs.iter().map(|job| Ok(load(job)?.into_iter().map(|(_, stored)| stored).collect())).collect()
    }

    fn runs(&self) -> Result<Vec<Facts>> {
        Ok(jobs::run_facts(&*self.readers.begin()?, "true", [])?)
    }

    fn entries(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        Ok(entries::list(&*self.readers.begin()?, prefix)?)
    }

    fn entries_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        let catalogue = self.readers.begin()?;
        keys.iter().map(|key| Ok(entries::get(&catalogue, key)?)).collect()
    }

    fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        Ok(saved::list(&*self.readers.begin()?)?)
    }

    fn leases(&self) -> Option<&dyn Leases> {
        None
    }
}

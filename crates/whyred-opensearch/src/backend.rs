//! Implements the traits of a backend for a cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use serde_json::json;
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::{
    Backend, BlobStore, Catalogue, Checked, ChunkPins, Diagnoses, Erasure, Expired, Index, JobNo, Leases, NewSegment,
    Purge, Result, SavedQuery, Segment, SegmentId, SegmentInfo, SegmentSelection, StoreError, StoreReader, Stored,
    StoredRecord, Usage, Write,
};

use crate::blocks;
use crate::documents::{Condition, Refresh};
use crate::job_keys::RunFacts;
use crate::new_text::{Ingestion, NewText};
use crate::query_dsl::{term, terms};
use crate::reader::Reader;
use crate::removal::PurgeNote;
use crate::segments::{LIVE_KINDS, new_id, time_of};
use crate::store::{ClusterBackend, FORMAT_VERSION};
use crate::stored_job::StoredJob;

/// Every write asks for the small writes, so they are listed only this often.
const SMALL_WRITES_INTERVAL: Duration = Duration::from_secs(5);

impl Catalogue for ClusterBackend {
    fn publish(&self, write: Write, segment: Option<NewSegment>) -> Result<Vec<Option<Stored>>> {
        self.follow_clock()?;
        self.publish_write(&write, NewText::of_write(self, &write, segment))
    }

    fn put_diagnoses(&self, diagnoses: &Diagnoses) -> Result<()> {
        self.engine.put_diagnoses(diagnoses)
    }

    fn remove_jobs(&self, jobs: &[(JobId, u64)], erasure: Erasure) -> Result<u64> {
        self.remove(jobs, erasure)
    }

    fn drop_expired(&self, cutoff: i64) -> Result<Expired> {
        self.drop_periods(cutoff)
    }

    fn begin_purge(&self) -> Result<Option<Purge>> {
        self.due_purge()
    }

    fn end_purge(&self, purge: &Purge) -> Result<()> {
        let deletions = purge.removals.iter().map(|id| self.engine.delete::<PurgeNote>(id, Condition::Always));
        self.engine.bulk(&Vec::from_iter(deletions), Refresh::Later).map(drop)
    }

    fn replace_segments(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        self.replace(old, new)
    }

    fn segments(&self, selection: SegmentSelection) -> Result<Vec<SegmentInfo>> {
        let (small_writes, timer) = &self.small_writes;
        if selection == SegmentSelection::Small && !timer.is_due(SMALL_WRITES_INTERVAL) {
            return Ok(small_writes.lock().clone());
        }
        let segments = self.list_segments(selection)?;
        if selection != SegmentSelection::WithDeadChunks {
            *small_writes.lock() = segments.iter().filter(|segment| segment.is_small).copied().collect();
            self.newest_segment.fetch_max(segments.last().map_or(0, |segment| segment.id), Ordering::Relaxed);
        }
        Ok(segments)
    }

    fn live_chunks(&self, segment: &SegmentInfo) -> Result<Vec<(u32, Digest)>> {
        self.chunks_in_use(segment.id)
    }

    fn pin_chunks(&self) -> Box<dyn ChunkPins + '_> {
        Box::new(Ingestion::new(self))
    }

    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>> {
        Ok(self.engine.streams(names)?.into_iter().map(|member| Some(member?.record)).collect())
    }

    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>> {
        let read = jobs.iter().zip(self.engine.get_all::<StoredJob>(jobs)?);
        let members = read.map(|(&no, job)| (no, job.map(|job| job.value.members).unwrap_or_default()));
        Ok(members.map(|(no, members)| members.iter().map(|member| member.stored_in(no)).collect()).collect())
    }

    fn runs(&self) -> Result<Vec<Facts>> {
        self.engine.refresh(&self.engine.names.catalogue)?;
        let runs = self.engine.list::<RunFacts>(&self.engine.names.catalogue, term("kind", "run"))?;
        Ok(runs.into_iter().flat_map(|run| run.0).collect())
    }

    fn entries(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        self.engine.entries(prefix)
    }

    fn entries_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        self.engine.entries_at(keys)
    }

    fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        self.engine.saved_queries()
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&self.leases)
    }
}

impl BlobStore for ClusterBackend {
    fn put(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment> {
        let new = NewSegment::new(new_id(self.engine.now()), bytes, min_indexed_size, self.cache.clone())?;
        self.bucket.put(new.info.id, Bytes::copy_from_slice(&new.bytes))?;
        self.newest_segment.fetch_max(new.info.id, Ordering::Relaxed);
        Ok(new)
    }

    fn open(&self, segment: &SegmentInfo) -> Result<Arc<Segment>> {
        self.open_segment(segment.id, segment.size)
    }

    fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        let place = self.find_chunk(digest)?.ok_or(StoreError::Outdated)?;
        self.open_segment(place.segment.id, place.segment.size)?.raw_chunk(place.slot)
    }

    fn discard(&self, segment: SegmentId) -> Result<()> {
        self.remove_segment(segment)
    }

    fn idle_time(&self) -> Duration {
        Duration::from_micros(self.engine.now().saturating_sub(time_of(self.newest_segment.load(Ordering::Relaxed))))
    }
}

impl Index for ClusterBackend {
    fn reader(&self) -> Result<Box<dyn StoreReader + '_>> {
        self.follow_clock()?;
        Ok(Box::new(Reader::new(self, self.views.current(&self.engine)?)))
    }

    fn index_blocks(&self, new: &NewSegment) -> Result<u64> {
        // A segment's size on a cluster is that of its object.
        blocks::index(&self.engine, new.info.id, &new.segment).map(|()| 0)
    }

    fn erase(&self, purge: &Purge) -> Result<()> {
        self.erase_traces(purge)
    }

    fn rebuild(&self) -> Result<()> {
        self.rebuild_indices()
    }
}

impl Backend for ClusterBackend {
    fn check(&self) -> Result<Checked> {
        self.find_damage()
    }

    fn back_up(&self, to: &mut dyn io::Write) -> Result<()> {
        (self.back_up)(self, to)
    }

    fn usage(&self) -> Result<Usage> {
        let catalogue = &self.engine.names.catalogue;
        self.engine.refresh(catalogue)?;
        let sums = json!({"sizes": {"stats": {"field": "size"}}, "small": {"filter": term("kind", LIVE_KINDS[0])}});
        let reply =
            self.engine.search(catalogue, &json!({"query": terms("kind", LIVE_KINDS), "size": 0, "aggs": sums}))?;
        let sum = |name: &str, part: &str| reply["aggregations"][name][part].as_f64().unwrap_or(0.0) as u64;
        let (bytes, small_writes) = (sum("sizes", "sum"), sum("small", "doc_count"));
        Ok(Usage {
            format_version: FORMAT_VERSION,
            disk_bytes: bytes,
            settled_bytes: bytes,
            segments: sum("sizes", "count") - small_writes,
            pending_writes: small_writes,
            ..Usage::default()
        })
    }

    fn release_unused_memory(&self) {
        self.cache.clear_if_unused();
    }

    fn upkeep(&self) -> Result<()> {
        self.sweep_if_due()
    }
}

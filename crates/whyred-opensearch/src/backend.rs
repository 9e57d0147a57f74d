//! Implements the traits of a backend for a cluster.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::{
    Backend, BlobStore, Catalogue, Checked, ChunkPins, Diagnoses, Erasure, Index, JobNo, Leases, NewSegment, Purge,
    RecordNo, Result, SavedQuery, Segment, SegmentId, SegmentInfo, SegmentSelection, StoreError, StoreReader, Stored,
    StoredRecord, Transaction, UniqueKey, Usage, Write,
};

use crate::catalogue::FORMAT_VERSION;
use crate::reader::Reader;
use crate::rows::{self, ChunkState, JobState, Removal, RunState};
use crate::segments::{millisecond_of, new_id};
use crate::store::ClusterBackend;
use crate::writing::WriteRequest;
use crate::{blocks, catalogue};

/// While there are fewer small writes than this, a daemon lists them from its cached view. That saves a request for
/// each write.
const FEW_SMALL_WRITES: u64 = 256;

/// Looks chunks up without really pinning them. Instead, a commit is refused if it names a chunk that has been deleted
/// since.
struct ChunkLookup<'a>(&'a catalogue::Catalogue);

impl ChunkPins for ChunkLookup<'_> {
    fn pin(&mut self, digest: Digest) -> Result<bool> {
        Ok(self.0.read_texts(&[rows::chunk(digest)])?.pop().flatten().is_some())
    }
}

impl Catalogue for ClusterBackend {
    fn publish(&self, write: Write, segment: Option<NewSegment>) -> Result<Vec<Stored>> {
        let commit = |writer_lock: &mut _, batch: Vec<WriteRequest>| {
            let new_segments = || batch.iter().flat_map(|request| &request.segment);
            let read_chunk =
                |digest| NewSegment::read_chunk(new_segments(), digest).unwrap_or_else(|| self.read_chunk(digest));
            let replies = self.catalogue.transact_in(writer_lock, |transaction| {
                self.small_writes.store(transaction.state.pending_writes, Ordering::Relaxed);
                transaction.apply_all(&batch, &read_chunk)
            });
            replies.unwrap_or_else(|error| vec![Err(error); batch.len()])
        };
        self.group_commit.submit(WriteRequest { segment, write }, || self.catalogue.lock_writer(), commit)?
    }

    fn put_diagnoses(&self, diagnoses: &Diagnoses) -> Result<()> {
        self.catalogue.transact(|transaction| transaction.put_diagnoses(diagnoses))
    }

    fn remove_jobs(&self, jobs: &[JobId], as_of: u64, erasure: Erasure) -> Result<u64> {
        self.catalogue.transact(|transaction| {
            let removed = transaction.remove_all(jobs, as_of)?;
            let traceless = if erasure == Erasure::Traces { removed.concat() } else { Vec::new() };
            transaction.put(rows::removal(transaction.state.commit), &Removal { traceless });
            Ok(removed.len() as u64)
        })
    }

    fn begin_purge(&self) -> Result<Option<Purge>> {
        let due = self.listings.values::<Removal>(&self.catalogue, &self.catalogue.settled_state()?, rows::PURGE)?;
        let purge = Purge {
            removals: due.keys().filter_map(|commit| commit.parse().ok()).collect(),
            traceless: due.values().flat_map(|removal| &removal.traceless).collect(),
        };
        Ok((!due.is_empty()).then_some(purge))
    }

    fn end_purge(&self, purge: &Purge) -> Result<()> {
        self.catalogue.transact(|transaction| {
            for &commit in &purge.removals {
                transaction.set(rows::removal(commit), None);
            }
            Ok(())
        })
    }

    fn replace_segments(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        let replaced = self.catalogue.transact(|transaction| transaction.replace_segments(old, new));
        if replaced == Err(StoreError::Outdated) {
            new.iter().try_for_each(|segment| self.discard(segment.info.id))?;
        }
        replaced
    }

    fn segments(&self, selection: SegmentSelection) -> Result<Vec<SegmentInfo>> {
        if selection == SegmentSelection::Small && self.small_writes.load(Ordering::Relaxed) < FEW_SMALL_WRITES {
            return Ok(self.last_view().segment_infos().filter(|info| info.is_small).collect());
        }
        let (state, view) = self.view()?;
        let mut segments: Vec<SegmentInfo> = view.segment_infos().collect();
        match selection {
            SegmentSelection::All => {}
            SegmentSelection::Small => segments.retain(|info| info.is_small),
            SegmentSelection::WithDeadChunks => {
                let listed = self.listings.values::<SegmentId>(&self.catalogue, &state, rows::WITH_DEAD_CHUNKS)?;
                segments.retain(|info| listed.contains_key(&info.id.to_string()));
            }
        }
        Ok(segments)
    }

    fn live_chunks(&self, segment: &SegmentInfo) -> Result<Vec<(u32, Digest)>> {
        self.chunks_placed_in(segment)
    }

    fn pin_chunks(&self) -> Box<dyn ChunkPins + '_> {
        Box::new(ChunkLookup(&self.catalogue))
    }

    fn streams(&self, names: &[Digest]) -> Result<Vec<Option<Record>>> {
        let keys = Vec::from_iter(names.iter().map(|&name| rows::unique_key(UniqueKey::Stream(name))));
        self.catalogue.settled_state()?;
        let numbers = self.catalogue.read::<RecordNo>(&keys)?;
        let keys = Vec::from_iter(numbers.iter().flatten().copied().map(rows::record));
        let mut records = self.catalogue.read::<StoredRecord>(&keys)?.into_iter();
        let mut streams = Vec::new();
        for number in numbers {
            // Only the streams that have a record number were looked up.
            let stored = if number.is_some() { records.next().flatten() } else { None };
            streams.push(stored.map(|stored| stored.record));
        }
        Ok(streams)
    }

    fn records(&self, jobs: &[JobNo]) -> Result<Vec<Vec<StoredRecord>>> {
        self.catalogue.transact(|transaction| {
            let states: Vec<JobState> = transaction.get_all(jobs.iter().copied().map(rows::job))?;
            transaction.prefetch(states.into_iter().flat_map(|state| state.members).map(rows::record))?;
            jobs.iter().map(|&job| Ok(transaction.records_of(job)?.into_values().collect())).collect()
        })
    }

    fn runs(&self) -> Result<Vec<Facts>> {
        let runs = self.listings.values::<RunState>(&self.catalogue, &self.catalogue.state()?, rows::RUN)?;
        runs.iter().flat_map(|(run, state)| state.facts.iter().map(|json| rows::decode(run, json))).collect()
    }

    fn entries(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.listings.texts(&self.catalogue, &self.catalogue.state()?, &rows::entry(prefix))?;
        Ok(entries.iter().map(|(rest, value)| (format!("{prefix}{rest}"), value.clone())).collect())
    }

    fn entries_at(&self, keys: &[String]) -> Result<Vec<Option<String>>> {
        self.catalogue.read_texts(&Vec::from_iter(keys.iter().map(|key| rows::entry(key))))
    }

    fn saved_queries(&self) -> Result<Vec<SavedQuery>> {
        Ok(self.listings.values(&self.catalogue, &self.catalogue.state()?, rows::SAVED)?.into_values().collect())
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(&self.leases)
    }
}

impl BlobStore for ClusterBackend {
    fn put(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment> {
        let new = NewSegment::new(new_id(), bytes, min_indexed_size, self.cache.clone())?;
        self.bucket.put(new.info.id, Bytes::copy_from_slice(&new.bytes))?;
        Ok(new)
    }

    fn open(&self, segment: &SegmentInfo) -> Result<Arc<Segment>> {
        self.open_segment(segment)
    }

    fn read_chunk(&self, digest: Digest) -> Result<Vec<u8>> {
        // A commit that is under way may have written only some of its rows, so a miss is tried again after it.
        let find =
            || self.catalogue.read::<ChunkState>(&[rows::chunk(digest)])?.pop().flatten().ok_or(StoreError::Outdated);
        let chunk = find().or_else(|_| self.catalogue.settled_state().and_then(|_| find()))?;
        let mut view = self.last_view();
        if !view.segments.contains_key(&chunk.segment) {
            self.catalogue.settled_state()?;
            (_, view) = self.view()?;
        }
        self.open_segment(&view.segment(chunk.segment)?.info)?.raw_chunk(chunk.slot)
    }

    fn discard(&self, segment: SegmentId) -> Result<()> {
        self.remove_segment(segment)
    }

    fn idle_time(&self) -> Duration {
        let newest = self.last_view().segments.keys().next_back().copied();
        let milliseconds = newest.map_or(0, |id| Timestamp::now().as_millisecond() - millisecond_of(id));
        Duration::from_millis(milliseconds.try_into().unwrap_or_default())
    }
}

impl Index for ClusterBackend {
    fn reader(&self) -> Result<Box<dyn StoreReader + '_>> {
        let (state, view) = self.view()?;
        Ok(Box::new(Reader::new(self, state, view)))
    }

    fn index_blocks(&self, new: &NewSegment) -> Result<u64> {
        // A segment's size on a cluster is that of its object.
        blocks::index(&self.catalogue, new.info.id, &new.segment).map(|()| 0)
    }

    fn erase(&self, purge: &Purge) -> Result<()> {
        self.erase_traces(&purge.traceless)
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
        let segments = self.segments(SegmentSelection::All)?;
        let small_writes = segments.iter().filter(|info| info.is_small).count();
        let bytes = segments.iter().map(|info| info.size).sum();
        Ok(Usage {
            format_version: FORMAT_VERSION,
            disk_bytes: bytes,
            settled_bytes: bytes,
            segments: (segments.len() - small_writes) as u64,
            pending_writes: small_writes as u64,
            ..Usage::default()
        })
    }

    fn upkeep(&self) -> Result<()> {
        self.sweep_if_due(&self.catalogue.settled_state()?)
    }
}

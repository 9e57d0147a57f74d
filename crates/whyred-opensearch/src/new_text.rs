//! Keeps track of the segments that a write brings, until its jobs point to them.
//!
//! A new segment is announced before the jobs are written, and becomes live afterwards. Only then may compaction move
//! its chunks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use whyred_model::Digest;
use whyred_store::records::chunks_of;
use whyred_store::{
    BlobStore, ChunkPins, FinishedSegment, NewSegment, Packer, Result, SMALL_WRITE, Segment, StoreError, Write,
    store_segment,
};

use crate::documents::{Action, Condition, Refresh};
use crate::segments::{SegmentState, Status};
use crate::store::ClusterBackend;
use crate::stored_job::Place;

/// An ingestion holds back at most this many segments, which is at least 24 GB of one file.
const MAX_HELD_SEGMENTS: usize = 64;
/// An ingestion that has not named a held segment's chunks after this many sweep intervals is taken to have failed.
const HELD_INTERVALS: u64 = 24;

/// A segment that is in the bucket, and not live yet.
pub(crate) struct PendingSegment {
    state: SegmentState,
    slots: HashMap<Digest, u32>,
    /// The slots that a job may point to.
    used: HashSet<u32>,
    /// True if some of the `used` slots may be unused after all.
    has_doubts: bool,
    is_announced: bool,
    /// True if later writes of the same ingestion may name its chunks.
    is_held: bool,
}

/// The segments that each ingestion holds back, oldest first.
pub(crate) type HeldSegments = Mutex<HashMap<u64, Vec<PendingSegment>>>;

/// The segments in which the new chunks of one write are.
pub(crate) struct NewText<'a> {
    backend: &'a ClusterBackend,
    ingestion: Option<u64>,
    segments: Vec<PendingSegment>,
    /// The write's own segment, which is read from memory.
    own: Option<(u64, Arc<Segment>)>,
    /// Chunks in live segments that nothing moves meanwhile.
    pub(crate) fixed: BTreeMap<Digest, Place>,
}

impl<'a> NewText<'a> {
    pub(crate) fn new(backend: &'a ClusterBackend) -> Self {
        Self { backend, ingestion: None, segments: Vec::new(), own: None, fixed: BTreeMap::new() }
    }

    /// Collects a write's own segment, and those that its ingestion holds back.
    pub(crate) fn of_write(backend: &'a ClusterBackend, write: &Write, segment: Option<NewSegment>) -> Self {
        let held = write.ingestion.and_then(|ingestion| backend.held_segments.lock().remove(&ingestion));
        let mut text = Self::new(backend);
        (text.ingestion, text.segments) = (write.ingestion, held.unwrap_or_default());
        if let Some(new) = segment {
            // An ingestion commits in the middle of a file only when its segment is full.
            let named: BTreeSet<Digest> = write.records.iter().flat_map(chunks_of).collect();
            let is_unfinished = new.info.is_large || new.segment.digests().any(|chunk| !named.contains(&chunk));
            text.add(&new, write.ingestion.is_some() && is_unfinished && !new.info.is_small);
            text.own = Some((new.info.id, Arc::new(new.segment)));
        }
        text
    }

    fn add(&mut self, new: &NewSegment, is_held: bool) {
        let (state, slots) = (SegmentState::of(new), new.segment.digests().zip(0..).collect());
        self.segments.push(PendingSegment {
            state,
            slots,
            used: HashSet::default(),
            has_doubts: false,
            is_announced: false,
            is_held,
        });
    }

    /// Returns the place of a chunk that the write has brought.
    pub(crate) fn place_of(&self, chunk: Digest) -> Option<Place> {
        let place_in = |pending: &PendingSegment| {
            Some(Place { segment: pending.state.segment, slot: *pending.slots.get(&chunk)? })
        };
        self.segments.iter().rev().find_map(place_in).or(self.fixed.get(&chunk).copied())
    }

    /// Reads the chunk at any place.
    pub(crate) fn read(&self, place: Place) -> Result<Vec<u8>> {
        match &self.own {
            Some((id, segment)) if *id == place.segment.id => segment.raw_chunk(place.slot),
            _ => self.backend.open_segment(place.segment.id, place.segment.size)?.raw_chunk(place.slot),
        }
    }

    /// Returns places for these chunks. One that only another job has is copied, so that no deletion can take it away.
    pub(crate) fn places_for(&mut self, chunks: &BTreeSet<Digest>) -> Result<BTreeMap<Digest, Place>> {
        let backend = self.backend;
        let mut packer = Packer::default();
        for &chunk in chunks {
            if self.place_of(chunk).is_none() {
                let raw = backend.read_chunk(chunk).map_err(|error| match error {
                    StoreError::Outdated => StoreError::Unavailable(
                        "a log with the same text was deleted meanwhile; send it again".to_owned(),
                    ),
                    other => other,
                })?;
                self.store(packer.add_chunk(chunk, &raw)?)?;
            }
        }
        self.store(packer.flush()?)?;
        Ok(chunks.iter().filter_map(|&chunk| Some((chunk, self.place_of(chunk)?))).collect())
    }

    fn store(&mut self, finished: Option<FinishedSegment>) -> Result<()> {
        if let Some(finished) = finished {
            self.add(&store_segment(self.backend, finished, SMALL_WRITE)?, false);
        }
        Ok(())
    }

    /// Returns the actions that announce the segments, or that give them more time.
    pub(crate) fn announcements(&mut self) -> Result<Vec<Action>> {
        let backend = self.backend;
        let announce = |pending: &mut PendingSegment| {
            let held_for = HELD_INTERVALS * backend.cluster.sweep_interval.as_micros() as u64;
            let action =
                backend.announce(&mut pending.state, pending.is_announced, if pending.is_held { held_for } else { 0 });
            pending.is_announced = true;
            action
        };
        self.segments.iter_mut().map(announce).collect()
    }

    /// Notes that jobs with these places are about to be written.
    pub(crate) fn note_use<'p>(&mut self, places: impl Iterator<Item = &'p Place>) {
        for place in places {
            if let Some(pending) = self.segments.iter_mut().find(|pending| pending.state.segment == place.segment) {
                pending.used.insert(place.slot);
            }
        }
    }

    /// Notes that some of the jobs were not written.
    pub(crate) fn note_conflict(&mut self) {
        self.segments.iter_mut().for_each(|pending| pending.has_doubts = true);
    }

    /// Returns the actions that make the segments live, apart from those that the ingestion holds back.
    pub(crate) fn finish(mut self) -> Result<Vec<Action>> {
        let surplus = self.segments.iter().filter(|pending| pending.is_held).count().saturating_sub(MAX_HELD_SEGMENTS);
        self.segments[..surplus].iter_mut().for_each(|pending| pending.is_held = false);
        let mut actions = Vec::new();
        for PendingSegment { state, slots, used, has_doubts, is_announced, .. } in
            self.segments.extract_if(.., |pending| !pending.is_held)
        {
            if used.is_empty() {
                self.backend.discard(state.segment.id)?;
                actions.extend(
                    is_announced
                        .then(|| self.backend.engine.delete::<SegmentState>(&state.segment.id, Condition::Always)),
                );
            } else {
                let has_dead_chunks = has_doubts || used.len() < slots.len();
                actions.push(self.backend.set_status(state, Status::Live { has_dead_chunks })?);
            }
        }
        if let Some(ingestion) = self.ingestion.filter(|_| !self.segments.is_empty()) {
            actions.extend(self.announcements()?);
            self.backend.held_segments.lock().insert(ingestion, std::mem::take(&mut self.segments));
        }
        Ok(actions)
    }
}

impl Drop for NewText<'_> {
    /// Gives the held segments of a write that has failed back to their ingestion, which makes them live when it ends.
    fn drop(&mut self) {
        self.note_conflict();
        self.segments.retain(|pending| pending.is_held);
        if let Some(ingestion) = self.ingestion.filter(|_| !self.segments.is_empty()) {
            self.backend.held_segments.lock().insert(ingestion, std::mem::take(&mut self.segments));
        }
    }
}

/// The part of one ingestion in the backend. It pins nothing: a write copies a chunk that it counted on, or is refused
/// if the chunk is gone.
pub(crate) struct Ingestion<'a> {
    backend: &'a ClusterBackend,
    id: u64,
    /// The number of chunks since the last one that the store had.
    misses: u64,
}

impl<'a> Ingestion<'a> {
    pub(crate) fn new(backend: &'a ClusterBackend) -> Self {
        Self { backend, id: fastrand::u64(..), misses: 0 }
    }
}

impl ChunkPins for Ingestion<'_> {
    /// A lookup takes a request, so lookups get rarer while the text is new. A chunk that is brought in vain is dropped.
    fn pin(&mut self, digest: Digest) -> Result<bool> {
        self.misses += 1;
        // The lookup only saves work, so a shard that is down does not stop the ingestion here.
        let is_stored = self.misses.is_power_of_two() && matches!(self.backend.find_chunk(digest), Ok(Some(_)));
        if is_stored {
            self.misses = 0;
        }
        Ok(is_stored)
    }

    fn id(&self) -> Option<u64> {
        Some(self.id)
    }
}

impl Drop for Ingestion<'_> {
    fn drop(&mut self) {
        let mut text = NewText::new(self.backend);
        text.segments = self.backend.held_segments.lock().remove(&self.id).unwrap_or_default();
        text.segments.iter_mut().for_each(|pending| pending.is_held = false);
        if let Err(error) = text.finish().and_then(|actions| self.backend.engine.bulk(&actions, Refresh::Later)) {
            tracing::warn!(%error, "cannot make a segment live; a sweep will");
        }
    }
}

//! Lists the segments in the catalogue, opens them in the bucket, and replaces them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quick_cache::Weighter;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::Digest;
use whyred_store::{Blob, NewSegment, Result, Segment, SegmentId, SegmentInfo, SegmentSelection, StoreError};

use crate::blocks;
use crate::bucket::Bucket;
use crate::documents::{Action, Address, Condition, Document, Refresh, hits_of};
use crate::engine::Engine;
use crate::indices::Names;
use crate::query_dsl::{term, terms};
use crate::removal::PurgeNote;
use crate::store::ClusterBackend;
use crate::stored_job::{Place, job_in};

/// A segment's id is the millisecond in which it was made, followed by this many random bits.
const RANDOM_BITS: u32 = 21;

/// What a reader needs to know of a segment. Each job keeps a copy for its chunks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SegmentRef {
    pub(crate) id: SegmentId,
    /// The size of the segment's object.
    pub(crate) size: u64,
    /// The number of blocks, or None for a small write, which has no block index.
    pub(crate) blocks: Option<u32>,
}

/// The document of a segment.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SegmentState {
    pub(crate) segment: SegmentRef,
    pub(crate) raw_size: u64,
    pub(crate) is_large: bool,
    /// The CRC-32 of the segment's object.
    pub(crate) checksum: u32,
    pub(crate) status: Status,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Status {
    /// A writer is still pointing jobs to the segment. After this time the writer counts as dead.
    Writing {
        due: u64,
    },
    Live {
        has_dead_chunks: bool,
    },
    /// The segment was replaced, and is kept until this time for the searches that are under way.
    Retired {
        due: u64,
    },
}

impl Status {
    pub(crate) fn is_writing(&self) -> bool {
        matches!(self, Self::Writing { .. })
    }

    pub(crate) fn is_retired(&self) -> bool {
        matches!(self, Self::Retired { .. })
    }
}

/// The document that marks a segment as having chunks that no job uses. Any writer can add it without a conflict.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeadChunks(pub(crate) SegmentId);

impl Document for SegmentState {
    type Key = SegmentId;

    fn address(names: &Names, id: &SegmentId) -> Address {
        (names.catalogue.clone(), format!("segment/{id}"))
    }

    fn fields(&self, id: &SegmentId) -> Result<Value> {
        let (kind, due) = match self.status {
            Status::Writing { due } => ("writing", Some(due)),
            Status::Live { .. } if self.segment.blocks.is_none() => ("small", None),
            Status::Live { .. } => (if self.is_large { "large" } else { "medium" }, None),
            Status::Retired { due } => ("retired", Some(due)),
        };
        let is_marked = self.status == Status::Live { has_dead_chunks: true };
        Ok(
            json!({"kind": [Some(kind), is_marked.then_some("marked")], "order": format!("{id:020}"), "due": due, "size": self.segment.size}),
        )
    }
}

impl Document for DeadChunks {
    type Key = SegmentId;

    fn address(names: &Names, id: &SegmentId) -> Address {
        (names.catalogue.clone(), format!("dead/{id}"))
    }

    fn fields(&self, id: &SegmentId) -> Result<Value> {
        Ok(json!({"kind": "dead", "order": format!("{id:020}")}))
    }
}

/// The values of `kind` that live segments have.
pub(crate) const LIVE_KINDS: [&str; 3] = ["small", "medium", "large"];

impl SegmentState {
    pub(crate) fn of(new: &NewSegment) -> Self {
        let SegmentInfo { id, raw_size, is_small, is_large, .. } = new.info;
        let segment =
            SegmentRef { id, size: new.bytes.len() as u64, blocks: (!is_small).then(|| new.segment.block_count()) };
        Self { segment, raw_size, is_large, checksum: new.checksum, status: Status::Writing { due: 0 } }
    }

    fn is_live(&self) -> bool {
        matches!(self.status, Status::Live { .. })
    }

    fn info(&self) -> SegmentInfo {
        let SegmentRef { id, size, blocks } = self.segment;
        SegmentInfo { id, raw_size: self.raw_size, size, is_small: blocks.is_none(), is_large: self.is_large }
    }
}

/// Weighs an open segment by the memory that its directory takes, roughly.
#[derive(Clone)]
pub(crate) struct ByDirectory;

impl Weighter<SegmentId, Arc<Segment>> for ByDirectory {
    fn weight(&self, _: &SegmentId, segment: &Arc<Segment>) -> u64 {
        1024 + 160 * segment.digests().count() as u64 + 64 * u64::from(segment.block_count())
    }
}

/// Returns an id for a segment that is made at this time.
pub(crate) fn new_id(now: u64) -> SegmentId {
    ((now / 1000) << RANDOM_BITS) | fastrand::u64(..1 << RANDOM_BITS)
}

/// Returns when a segment was made, in microseconds since 1970.
pub(crate) fn time_of(id: SegmentId) -> u64 {
    (id >> RANDOM_BITS) * 1000
}

impl ClusterBackend {
    /// Opens a segment in the bucket, unless it is open.
    pub(crate) fn open_segment(&self, id: SegmentId, size: u64) -> Result<Arc<Segment>> {
        self.cache.note_use();
        let object = Object { bucket: self.bucket.clone(), engine: self.engine.clone(), id, size };
        self.open_segments.get_or_insert_with(&id, || self.read_segment(id, Box::new(object)).map(Arc::new))
    }

    pub(crate) fn read_segment(&self, id: SegmentId, blob: Box<dyn Blob>) -> Result<Segment> {
        Segment::open(format!("segment {id}"), blob, self.cache.clone())
    }

    /// Returns the place at which some job has a chunk.
    pub(crate) fn find_chunk(&self, chunk: Digest) -> Result<Option<Place>> {
        let request =
            json!({"query": term("chunks", chunk), "size": 1, "terminate_after": 1, "track_total_hits": false});
        let reply = self.engine.search(&self.engine.names.jobs, &request)?;
        Ok(hits_of(&reply)?.first().map(job_in).transpose()?.and_then(|job| job.places.get(&chunk).copied()))
    }

    /// Lists the segments of these kinds, oldest first, as of the last refresh of the catalogue.
    pub(crate) fn segments_of_kinds(&self, kinds: &[&str]) -> Result<Vec<SegmentState>> {
        self.engine.list(&self.engine.names.catalogue, terms("kind", kinds))
    }

    /// Lists live segments, oldest first.
    pub(crate) fn list_segments(&self, selection: SegmentSelection) -> Result<Vec<SegmentInfo>> {
        let engine = &self.engine;
        engine.refresh(&engine.names.catalogue)?;
        let states = match selection {
            SegmentSelection::All => self.segments_of_kinds(&LIVE_KINDS)?,
            SegmentSelection::Mergeable => self.segments_of_kinds(&LIVE_KINDS[..2])?,
            SegmentSelection::Small => self.segments_of_kinds(&LIVE_KINDS[..1])?,
            SegmentSelection::WithDeadChunks => {
                let marks = engine.list::<DeadChunks>(&engine.names.catalogue, term("kind", "dead"))?;
                let states = engine.get_all::<SegmentState>(marks.iter().map(|mark| &mark.0))?;
                let states =
                    states.into_iter().flatten().map(|state| state.value).chain(self.segments_of_kinds(&["marked"])?);
                BTreeMap::from_iter(states.map(|state| (state.segment.id, state))).into_values().collect()
            }
        };
        Ok(states.iter().filter(|state| state.is_live()).map(SegmentState::info).collect())
    }

    /// Returns the slot and the digest of each chunk in a segment that a job uses.
    pub(crate) fn chunks_in_use(&self, segment: SegmentId) -> Result<Vec<(u32, Digest)>> {
        let mut chunks = BTreeMap::new();
        self.engine.visit_stored_jobs(term("segments", segment), |_, job| {
            let own = job.places.into_iter().filter(|(_, place)| place.segment.id == segment);
            chunks.extend(own.map(|(chunk, place)| (place.slot, chunk)));
            Ok(())
        })?;
        Ok(chunks.into_iter().collect())
    }

    /// Returns the action that keeps sweeps away from a new segment for one write, and for `longer` microseconds more.
    pub(crate) fn announce(&self, state: &mut SegmentState, was_announced: bool, longer: u64) -> Result<Action> {
        let now = self.engine.now();
        let safe_until = match state.status {
            Status::Writing { due } if was_announced => due,
            _ => time_of(state.segment.id) + self.cluster.sweep_interval.as_micros() as u64,
        };
        if now > safe_until {
            return Err(StoreError::Unavailable("a write took longer than cluster.sweep_interval allows".to_owned()));
        }
        state.status = Status::Writing { due: now + self.engine.write_window() + longer };
        self.engine.put(&state.segment.id, state, Condition::Always)
    }

    /// Returns the action that gives a segment a status.
    pub(crate) fn set_status(&self, state: SegmentState, status: Status) -> Result<Action> {
        self.engine.put(&state.segment.id, &SegmentState { status, ..state }, Condition::Always)
    }

    /// Points the jobs of the `old` segments to the `new` ones, and retires the old.
    ///
    /// Two daemons may do this at once. Each job then ends up in the segments of one of them.
    pub(crate) fn replace(&self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        let engine = &self.engine;
        let old_states = engine.live_segments(old)?;
        if old_states.len() != old.len() {
            new.iter().try_for_each(|segment| self.remove_segment(segment.info.id))?;
            return Err(StoreError::Outdated);
        }
        let mut states = Vec::from_iter(new.iter().map(SegmentState::of));
        let mut places = BTreeMap::new();
        for (state, new) in states.iter().zip(new) {
            places.extend(
                new.segment.digests().zip(0..).map(|(chunk, slot)| (chunk, Place { segment: state.segment, slot })),
            );
        }
        // If this daemon dies halfway, the old segments keep copies of the chunks that have moved.
        let mut marks = old.iter().map(|id| engine.mark_dead_chunks(*id)).collect::<Result<Vec<_>>>()?;
        let (mut moved, mut is_complete, mut is_announced) = (BTreeSet::new(), true, false);
        let mut announce = || {
            let announced = states.iter_mut().map(|state| self.announce(state, is_announced, 0));
            let actions = announced.chain(marks.drain(..).map(Ok)).collect::<Result<Vec<_>>>()?;
            is_announced = true;
            engine.bulk(&actions, Refresh::Later)
        };
        engine.visit_jobs(terms("segments", old), |jobs| {
            announce()?;
            // An edit that loses a race is made again, and the last one counts.
            let mut moved_by_job: BTreeMap<_, Vec<Place>> = BTreeMap::new();
            engine.edit_jobs(jobs, |no, job, _| {
                for (chunk, place) in job.places.iter_mut().filter(|(_, place)| old.contains(&place.segment.id)) {
                    is_complete &= places.contains_key(chunk);
                    *place = places.get(chunk).copied().unwrap_or(*place);
                }
                moved_by_job.insert(no, job.places.values().copied().collect());
            })?;
            moved.extend(moved_by_job.into_values().flatten());
            Ok(())
        })?;

        // If a purge on another daemon has replaced an old segment meanwhile, a new one may have a deleted job's text.
        let was_overtaken = engine.live_segments(old)?.len() != old.len();
        let mut actions = Vec::new();
        for state in states {
            let has_dead_chunks = places.values().any(|place| place.segment == state.segment && !moved.contains(place));
            if has_dead_chunks && was_overtaken {
                actions.push(PurgeNote::erasing(state.segment.id).action(engine)?);
            }
            actions.push(self.set_status(state, Status::Live { has_dead_chunks })?);
        }
        engine.bulk(&actions, Refresh::Later)?;
        if !is_complete {
            return Err(StoreError::Outdated);
        }
        let retired = Status::Retired { due: engine.now() + self.cluster.sweep_interval.as_micros() as u64 };
        let actions = old_states.into_iter().map(|state| self.set_status(state, retired));
        engine.bulk(&actions.collect::<Result<Vec<_>>>()?, Refresh::Later).map(drop)
    }

    /// Removes a segment that no job uses from the block index and the bucket.
    pub(crate) fn remove_segment(&self, id: SegmentId) -> Result<()> {
        self.open_segments.remove(&id);
        blocks::remove(&self.engine, id)?;
        self.bucket.remove(id)
    }
}

impl Engine {
    /// Builds the action that marks a segment as having chunks that no job uses.
    pub(crate) fn mark_dead_chunks(&self, id: SegmentId) -> Result<Action> {
        self.put(&id, &DeadChunks(id), Condition::Always)
    }

    /// Returns the latest state of those of these segments that are live.
    fn live_segments(&self, ids: &[SegmentId]) -> Result<Vec<SegmentState>> {
        let states = self.get_all::<SegmentState>(ids)?.into_iter().flatten().map(|state| state.value);
        Ok(states.filter(SegmentState::is_live).collect())
    }

    /// Returns true if the catalogue has a segment, and has not retired it.
    pub(crate) fn has_segment(&self, id: SegmentId) -> Result<bool> {
        Ok(self.get::<SegmentState>(&id)?.is_some_and(|state| !state.value.status.is_retired()))
    }
}

/// A segment's object in the bucket, as bytes that can be read at any offset.
struct Object {
    bucket: Arc<Bucket>,
    engine: Arc<Engine>,
    id: SegmentId,
    size: u64,
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.bucket.read_at(self.id, self.size, offset, buffer)? {
            Ok(())
        } else if self.engine.has_segment(self.id)? {
            Err(StoreError::Damaged("its object is missing".to_owned()))
        } else {
            Err(StoreError::Unavailable("a deletion moved some logs meanwhile".to_owned()))
        }
    }
}

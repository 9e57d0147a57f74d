//! Writes segments to the bucket, opens them there, and replaces them.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use whyred_model::Digest;
use whyred_store::compaction::{QUIET_AFTER, SegmentRow, due};
use whyred_store::{Backend, Blob, HeavyTurn, Packer, Result, Segment, SegmentId, StoreError};

use crate::bucket::Bucket;
use crate::catalogue::Catalogue;
use crate::rows::{self, ChunkState, SegmentState};
use crate::transaction::Transaction;
use crate::versions::{self, SegmentFacts, SegmentVersion};
use crate::{ClusterStore, blocks};

/// An id is the millisecond in which the segment was made, and this many random bits.
const RANDOM_BITS: u32 = 21;

/// A segment that is in the bucket and the index, and is about to be published.
pub(crate) struct NewSegment {
    facts: SegmentFacts,
    pub(crate) digests: Vec<Digest>,
}

struct Object {
    bucket: Arc<Bucket>,
    catalogue: Arc<Catalogue>,
    id: SegmentId,
    size: u64,
}

pub(crate) fn millisecond_of(id: SegmentId) -> i64 {
    (id >> RANDOM_BITS) as i64
}

impl ClusterStore {
    /// From `min_indexed_size` of raw log on, it gets its documents in the candidate index.
    pub(crate) fn prepare(&self, bytes: Vec<u8>, min_indexed_size: u64) -> Result<NewSegment> {
        let id = ((Timestamp::now().as_millisecond() as u64) << RANDOM_BITS) | fastrand::u64(..1 << RANDOM_BITS);
        let (size, checksum, bytes) = (bytes.len() as u64, crc32fast::hash(&bytes), Arc::new(bytes));
        let segment = self.read_segment(id, Box::new(bytes.clone()))?;
        let (raw_size, is_large) = (segment.raw_size(), segment.is_large());
        let row = SegmentRow { id, raw_size, size, is_pending: raw_size < min_indexed_size, is_large };
        // The object comes first, since sweeping goes by the objects.
        self.bucket.put(id, Bytes::copy_from_slice(&bytes))?;
        if !row.is_pending {
            blocks::index(&self.catalogue, id, &segment)?;
        }
        Ok(NewSegment {
            facts: SegmentFacts { row, checksum, blocks: segment.block_count() },
            digests: segment.digests().collect(),
        })
    }

    pub(crate) fn open_segment(&self, facts: &SegmentFacts) -> Result<Arc<Segment>> {
        let SegmentRow { id, size, .. } = facts.row;
        let object = Object { bucket: self.bucket.clone(), catalogue: self.catalogue.clone(), id, size };
        self.open_segments.get_or_insert_with(&id, || self.read_segment(id, Box::new(object)).map(Arc::new))
    }

    /// Reads a chunk that is stored, or that lies in one of the segments which are about to be published.
    pub(crate) fn raw_chunk_among(&self, new: &[&NewSegment], digest: Digest) -> Result<Vec<u8>> {
        for segment in new {
            if let Some(slot) = segment.digests.iter().position(|&known| known == digest) {
                return self.open_segment(&segment.facts)?.raw_chunk(slot as u32);
            }
        }
        self.raw_chunk(digest)
    }

    pub(crate) fn read_segment(&self, id: SegmentId, blob: Box<dyn Blob>) -> Result<Segment> {
        Segment::open(format!("segment {id}"), blob, self.cache.clone())
    }

    /// Goes on until nothing is due.
    pub(crate) fn compact(&self) -> Result<()> {
        let mut damaged = self.damaged.lock();
        loop {
            let view = self.view()?.1;
            let rows: Vec<SegmentRow> =
                view.segments.values().map(|facts| facts.row).filter(|row| !damaged.contains(&row.id)).collect();
            let age = |row: &SegmentRow| Timestamp::now().as_millisecond() - millisecond_of(row.id);
            let old = due(&rows, rows.last().is_some_and(|newest| age(newest) >= QUIET_AFTER.as_millis() as i64));
            let old: Vec<SegmentFacts> = old.iter().map(|id| view.segments[id]).collect();
            let raw_size: u64 = old.iter().map(|facts| facts.row.raw_size).sum();
            // An upload that has the turn may be waiting for this very lock.
            let turn = (raw_size > HeavyTurn::LIGHT_RAW_SIZE).then(HeavyTurn::if_free);
            if old.is_empty() || matches!(turn, Some(None)) {
                return Ok(());
            }
            match self.replace(&old, 0, &mut |id| _ = damaged.insert(id)) {
                Err(StoreError::Outdated) => return Ok(()),
                outcome => outcome?,
            }
        }
    }

    /// Puts segments with only the live chunks of `old` in their place. It is outdated if another daemon was quicker.
    pub(crate) fn replace(
        &self,
        old: &[SegmentFacts],
        min_indexed_size: u64,
        on_damage: &mut dyn FnMut(SegmentId),
    ) -> Result<()> {
        let (mut packer, mut new) = (Packer::default(), Vec::new());
        for facts in old {
            let mut repack = || {
                for (slot, digest) in self.live_chunks(facts)? {
                    let full = packer.add_chunk(digest, &self.open_segment(facts)?.raw_chunk(slot)?)?;
                    new.extend(full.map(|bytes| self.prepare(bytes, min_indexed_size)).transpose()?);
                }
                Ok(())
            };
            match repack() {
                Err(error @ StoreError::Damaged(_)) => {
                    on_damage(facts.row.id);
                    return Err(error);
                }
                Err(_) if !self.catalogue.has_segment(facts.row.id)? => return Err(StoreError::Outdated),
                outcome => outcome?,
            }
        }
        new.extend(packer.flush()?.map(|bytes| self.prepare(bytes, min_indexed_size)).transpose()?);
        let old: Vec<SegmentId> = old.iter().map(|facts| facts.row.id).collect();
        let replaced = self.catalogue.transact(|transaction| transaction.replace_segments(&old, &new));
        if replaced == Err(StoreError::Outdated) {
            new.iter().try_for_each(|segment| self.discard(segment.facts.row.id))?;
        }
        replaced
    }

    /// With their slots.
    fn live_chunks(&self, facts: &SegmentFacts) -> Result<Vec<(u32, Digest)>> {
        let digests: Vec<Digest> = match self.open_segment(facts) {
            Ok(segment) => segment.digests().collect(),
            // One that is damaged can still be dropped once its jobs are deleted.
            Err(error) => {
                let state = self.catalogue.read::<SegmentState>(&[rows::segment(facts.row.id)])?.pop().flatten();
                return if state.is_some_and(|state| state.chunks == 0) { Ok(Vec::new()) } else { Err(error) };
            }
        };
        let states = self.catalogue.read::<ChunkState>(&Vec::from_iter(digests.iter().copied().map(rows::chunk)))?;
        let here = states
            .into_iter()
            .zip(digests)
            .filter_map(|(state, digest)| Some((state.filter(|state| state.segment == facts.row.id)?.slot, digest)));
        Ok(here.collect())
    }

    /// Removes a segment that is not live, and never will be.
    pub(crate) fn discard(&self, id: SegmentId) -> Result<()> {
        self.open_segments.remove(&id);
        blocks::remove(&self.catalogue, id)?;
        self.bucket.remove(id)
    }
}

impl Catalogue {
    pub(crate) fn has_segment(&self, id: SegmentId) -> Result<bool> {
        Ok(self.read_texts(&[rows::segment(id)])?.pop().flatten().is_some())
    }
}

impl Transaction<'_> {
    /// It gets the chunks of the segments that it replaces or, if there are none, those that the store lacks. Gives how many.
    pub(crate) fn publish_segment(&mut self, segment: &NewSegment, replaced: &[SegmentId]) -> Result<usize> {
        let (SegmentRow { id, is_pending, .. }, mut chunks) = (segment.facts.row, Vec::new());
        self.prefetch(segment.digests.iter().copied().map(rows::chunk))?;
        for (slot, &digest) in (0..).zip(&segment.digests) {
            let uses = match self.get::<ChunkState>(&rows::chunk(digest))? {
                Some(chunk) if replaced.contains(&chunk.segment) => chunk.uses,
                None if replaced.is_empty() => 0,
                _ => continue,
            };
            self.put(rows::chunk(digest), &ChunkState { segment: id, slot, uses });
            chunks.push((digest.to_bytes(), slot));
        }
        let (born, count) = (self.state.commit, chunks.len());
        self.put(rows::segment(id), &SegmentState { born, is_pending, chunks: count });
        if count < segment.digests.len() {
            self.put(format!("{}{id}", rows::TAINTED), &id);
        }
        self.state.pending_writes += u64::from(is_pending);
        self.actions.push(versions::begin_segment(
            &self.catalogue.versions,
            born,
            &SegmentVersion { facts: segment.facts, chunks },
        )?);
        Ok(count)
    }

    /// The upload that its unused chunks belong to may never end.
    pub(crate) fn note_if_early(&mut self, segment: &NewSegment) -> Result<()> {
        let id = segment.facts.row.id;
        let chunks: Vec<ChunkState> = self.get_all(segment.digests.iter().copied().map(rows::chunk))?;
        if chunks.iter().any(|chunk| chunk.segment == id && chunk.uses == 0) {
            self.put(format!("{}{id}", rows::EARLY), &id);
        }
        Ok(())
    }

    pub(crate) fn ensure_unswept(&self, segment: &NewSegment) -> Result<()> {
        if millisecond_of(segment.facts.row.id) < self.state.horizon.millisecond {
            let why = "a write took longer than cluster.sweep_interval, or the daemons' clocks differ by that much";
            return Err(StoreError::Unavailable(why.to_owned()));
        }
        Ok(())
    }

    fn replace_segments(&mut self, old: &[SegmentId], new: &[NewSegment]) -> Result<()> {
        let states: Vec<SegmentState> = self.get_all(old.iter().copied().map(rows::segment))?;
        let mut moved = 0;
        for segment in new {
            self.ensure_unswept(segment)?;
            moved += self.publish_segment(segment, old)?;
            self.note_if_early(segment)?;
        }
        if states.len() != old.len() || moved != states.iter().map(|state| state.chunks).sum::<usize>() {
            return Err(StoreError::Outdated);
        }
        for (&id, state) in old.iter().zip(states) {
            [rows::segment(id), format!("{}{id}", rows::TAINTED), format!("{}{id}", rows::EARLY)]
                .into_iter()
                .for_each(|key| self.set(key, None));
            self.state.pending_writes -= u64::from(state.is_pending);
            self.actions.push(versions::end(&self.catalogue.versions, id, state.born, self.state.commit));
        }
        Ok(())
    }
}

impl Blob for Object {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if self.bucket.read_at(self.id, self.size, offset, buffer)? {
            Ok(())
        } else if self.catalogue.has_segment(self.id)? {
            Err(StoreError::Damaged("its object is missing".to_owned()))
        } else {
            Err(StoreError::Unavailable("a deletion moved some logs meanwhile".to_owned()))
        }
    }
}

//! What a daemon keeps of the latest generation: the roster and the live segments. It fetches only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::Digest;
use whyred_store::{ChunkPlace, JobNo, JobRow, Result, Roster, SegmentId, StoreError};

use crate::catalogue::{Catalogue, State};
use crate::versions::{JobVersion, Kind, SegmentFacts, SegmentVersion, alive_at, all_of, among, any_of, between};

#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) generation: u64,
    pub(crate) roster: Arc<Roster>,
    pub(crate) segments: Arc<BTreeMap<SegmentId, SegmentFacts>>,
    /// Jobs that may be stale, with the commits that made them so.
    pub(crate) stale: Arc<HashMap<JobNo, u64>>,
}

impl View {
    pub(crate) fn segment(&self, id: SegmentId) -> Result<&SegmentFacts> {
        self.segments.get(&id).ok_or(StoreError::Outdated)
    }

    /// That of the generation of `state`.
    pub(crate) fn advanced(&self, catalogue: &Catalogue, state: &State) -> Result<Self> {
        if self.generation > 0 && self.generation < state.horizon.generation {
            return Self::default().advanced(catalogue, state);
        }
        let (since, generation) = (self.generation, state.generation);
        catalogue.engine.refresh(&catalogue.versions)?;
        let arrived = all_of([between("born", since, generation), alive_at(generation)]);
        let left = all_of([between("born", 0, since), between("died", since, generation)]);

        let (mut segments, mut has_lost_segments) = (self.segments.clone(), false);
        // With the birth of each place, since a chunk that was deleted and came again is listed twice.
        let mut places: HashMap<Digest, (u64, ChunkPlace)> = HashMap::default();
        catalogue.scan(Kind::Segment, any_of([arrived.clone(), left.clone()]), |found| {
            if found.born <= since {
                has_lost_segments |= Arc::make_mut(&mut segments).remove(&found.serial).is_some();
            } else if let Some(SegmentVersion { facts, chunks }) = found.content()? {
                Arc::make_mut(&mut segments).insert(found.serial, facts);
                for (digest, slot) in chunks {
                    let place = (found.born, ChunkPlace { segment: found.serial, slot });
                    let known = places.entry(Digest::from_bytes(digest)).or_insert(place);
                    *known = if known.0 < place.0 { place } else { *known };
                }
            }
            Ok(())
        })?;

        let was_moved = |row: &&JobRow| row.chunks.iter().any(|place| !segments.contains_key(&place.segment));
        let moved: RoaringBitmap = match has_lost_segments {
            true => self.roster.newest_first().filter(was_moved).map(|row| row.no).collect(),
            false => RoaringBitmap::new(),
        };
        let still_there = (!moved.is_empty()).then(|| all_of([among(&moved), alive_at(generation)]));
        let (mut gone, mut rows, mut stale) = (RoaringBitmap::new(), Vec::new(), HashMap::clone(&self.stale));
        catalogue.scan(Kind::Job, any_of([arrived, left].into_iter().chain(still_there)), |found| {
            let no = found.serial as JobNo;
            gone.insert(no);
            stale.remove(&no);
            if let Some(version) = found.content::<JobVersion>()?.filter(|_| found.died > generation) {
                stale.insert(no, version.stale_since);
                let earlier = self.roster.row(no).filter(|_| found.born <= since);
                let mut row = version.into_row(no, |written, digest| match segments.contains_key(&written.segment) {
                    true => written,
                    false => places.get(&digest).map_or(written, |&(_, place)| place),
                });
                // A chunk that was moved before, and not now, is where it was.
                for (place, &before) in row.chunks.iter_mut().zip(earlier.iter().flat_map(|row| &row.chunks)) {
                    *place = if segments.contains_key(&before.segment) { before } else { *place };
                }
                rows.push(row);
            }
            Ok(())
        })?;
        if rows.iter().flat_map(|row| &row.chunks).any(|place| !segments.contains_key(&place.segment)) {
            return Err(StoreError::Damaged(format!("{} lacks a segment that a job names", catalogue.versions)));
        }
        stale.retain(|_, commit| *commit > state.diagnosed);
        stale.shrink_to_fit();
        Ok(Self { generation, roster: Arc::new(self.roster.updated(&gone, rows)), segments, stale: Arc::new(stale) })
    }
}

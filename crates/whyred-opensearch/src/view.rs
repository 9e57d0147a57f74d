//! A view is a daemon's cached copy of the job table and the live segments. It is updated by fetching only what has
//! changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::Digest;
use whyred_store::{ChunkPlace, JobNo, Result, SegmentId, SegmentInfo, StoreError};

use crate::catalogue::{Catalogue, State};
use crate::job_table::{JobEntry, JobTable};
use crate::query_dsl::{all_of, any_of};
use crate::versions::{JobVersion, SegmentMeta, SegmentVersion, VersionKind, alive_at, among, between};

/// The jobs and live segments of one generation. Cloning a view is cheap.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) generation: u64,
    pub(crate) jobs: Arc<JobTable>,
    pub(crate) segments: Arc<BTreeMap<SegmentId, SegmentMeta>>,
    /// Jobs that may be stale, with the commits that made them so.
    pub(crate) stale: Arc<HashMap<JobNo, u64>>,
}

impl View {
    /// Returns a live segment. Fails with [`StoreError::Outdated`] if the view does not have it.
    pub(crate) fn segment(&self, id: SegmentId) -> Result<&SegmentMeta> {
        self.segments.get(&id).ok_or(StoreError::Outdated)
    }

    /// Lists the live segments, oldest first.
    pub(crate) fn segment_infos(&self) -> impl Iterator<Item = SegmentInfo> {
        self.segments.values().map(|meta| meta.info)
    }

    /// Returns the view of the generation of `state`.
    pub(crate) fn advanced(&self, catalogue: &Catalogue, state: &State) -> Result<Self> {
        if self.generation > 0 && self.generation < state.horizon.generation {
            return Self::default().advanced(catalogue, state);
        }
        let (since, generation) = (self.generation, state.generation);
        catalogue.engine.refresh(&catalogue.versions)?;
        let arrived = all_of([between("born", since, generation), alive_at(generation)]);
        let left = all_of([between("born", 0, since), between("died", since, generation)]);

        let (mut segments, mut has_lost_segments) = (self.segments.clone(), false);
        // A chunk that was deleted and stored again is listed twice, so each place has its commit and the later wins.
        let mut places: HashMap<Digest, (u64, ChunkPlace)> = HashMap::default();
        catalogue.scan(VersionKind::Segment, any_of([arrived.clone(), left.clone()]), |found| {
            if found.born <= since {
                has_lost_segments |= Arc::make_mut(&mut segments).remove(&found.serial).is_some();
            } else if let Some((SegmentVersion { meta, chunks }, _)) = found.content()? {
                Arc::make_mut(&mut segments).insert(found.serial, meta);
                for (digest, slot) in chunks {
                    let place = (found.born, ChunkPlace { segment: found.serial, slot });
                    let known = places.entry(Digest::from_bytes(digest)).or_insert(place);
                    if known.0 < place.0 {
                        *known = place;
                    }
                }
            }
            Ok(())
        })?;

        let has_lost_chunk =
            |entry: &&JobEntry| entry.chunks.iter().any(|place| !segments.contains_key(&place.segment));
        let moved: RoaringBitmap = match has_lost_segments {
            true => self.jobs.iter().filter(has_lost_chunk).map(|entry| entry.row.no).collect(),
            false => RoaringBitmap::new(),
        };
        let still_there = (!moved.is_empty()).then(|| all_of([among(&moved), alive_at(generation)]));
        let mut gone = RoaringBitmap::new();
        let mut entries = Vec::new();
        let mut stale = HashMap::clone(&self.stale);
        catalogue.scan(VersionKind::Job, any_of([arrived, left].into_iter().chain(still_there)), |found| {
            let no = found.serial as JobNo;
            gone.insert(no);
            stale.remove(&no);
            if let Some((version, rest)) = found.content::<JobVersion>()?.filter(|_| found.died > generation) {
                stale.insert(no, version.stale_since);
                let earlier = self.jobs.get(no).filter(|_| found.born <= since);
                let place_now = |position: usize, written: ChunkPlace, digest| {
                    // A chunk that was moved before, and not now, is where this view has it.
                    let before = earlier.and_then(|entry| entry.chunks.get(position).copied());
                    let unmoved =
                        before.into_iter().chain([written]).find(|place| segments.contains_key(&place.segment));
                    unmoved.or_else(|| places.get(&digest).map(|&(_, place)| place)).unwrap_or(written)
                };
                entries.push(version.into_entry(no, &rest, place_now)?);
            }
            Ok(())
        })?;
        if entries.iter().any(|entry| has_lost_chunk(&entry)) {
            return Err(StoreError::Damaged(format!("{} lacks a segment that a job names", catalogue.versions)));
        }
        stale.retain(|_, commit| *commit > state.diagnosed);
        stale.shrink_to_fit();
        Ok(Self { generation, jobs: Arc::new(self.jobs.updated(&gone, entries)), segments, stale: Arc::new(stale) })
    }
}

//! Checks the bucket, the block index and the keys against the jobs, and rebuilds what is derived.

use std::collections::BTreeSet;
use std::sync::Arc;

use whyred_store::{Checked, Damage, JobNo, Remedy, Result, Segment, StoreError, Transaction, records};

use crate::job_keys::Listing;
use crate::new_text::NewText;
use crate::query_dsl::{all_of, term};
use crate::segments::{LIVE_KINDS, SegmentRef, SegmentState, new_id};
use crate::store::ClusterBackend;
use crate::stored_job::StoredJob;
use crate::update::Update;
use crate::working_set::Seeds;
use crate::{blocks, indices};

impl ClusterBackend {
    /// Verifies every segment's checksum and blocks, and that each job can be read and found by its id.
    pub(crate) fn find_damage(&self) -> Result<Checked> {
        let (engine, names) = (&self.engine, &self.engine.names);
        engine.refresh(&names.catalogue)?;
        let mut checked = Checked::default();
        let mut unindexed = 0;
        for state in self.segments_of_kinds(&[&LIVE_KINDS[..], &["writing"]].concat())? {
            checked.damage.extend(self.check_object(&state)?);
            if let SegmentRef { id, blocks: Some(blocks), .. } = state.segment {
                checked.segments += 1;
                let is_whole =
                    engine.count(&names.blocks, term("segment", id)).is_ok_and(|count| count > u64::from(blocks));
                unindexed += u64::from(!is_whole && engine.has_segment(id)?);
            }
        }
        let mut unlisted = 0;
        engine.visit_jobs(all_of([]), |jobs| {
            checked.jobs += jobs.len() as u64;
            unlisted += self.count_unlisted(jobs)?;
            Ok(())
        })?;
        for (count, file, what) in
            [(unindexed, &names.blocks, "segments lack blocks"), (unlisted, &names.catalogue, "jobs lack their keys")]
        {
            if count > 0 {
                let detail = format!("{count} of its {what}");
                checked.damage.push(Damage { file: file.clone(), detail, remedy: Remedy::Reindex, jobs: Vec::new() });
            }
        }
        Ok(checked)
    }

    /// Indexes the blocks of every segment again, and lists and writes every job again without its diagnosis.
    pub(crate) fn rebuild_indices(&self) -> Result<()> {
        let engine = &self.engine;
        engine.refresh(&engine.names.catalogue)?;
        indices::create(engine, &self.cluster, blocks::index_of(engine, new_id(engine.now()))?)?;
        for state in self.segments_of_kinds(&LIVE_KINDS[1..])? {
            self.index_again(state.segment)?;
        }
        engine.visit_jobs(all_of([]), |jobs| {
            let mut update = Update::new(self, NewText::new(self));
            let seeds = Seeds { jobs: jobs.iter().copied().collect(), ..Seeds::default() };
            update.apply(&seeds, |set, _, _| {
                for job in set.groups_from(&(&seeds.jobs - &set.confirmed)) {
                    set.forced.insert(job);
                    set.records_of(job)?
                        .iter()
                        .try_for_each(|(&no, stored)| records::add_keys(set, no, &stored.record))?;
                }
                Ok(())
            })?;
            update.finish(Vec::new())?;
            engine.edit_jobs(jobs, |_, job, stamp| (job.diagnosis, job.is_stale, job.changed) = (None, true, stamp))
        })
    }

    /// Indexes the blocks of a stored segment. A damaged one is left for `check` to report.
    pub(crate) fn index_again(&self, SegmentRef { id, size, .. }: SegmentRef) -> Result<()> {
        indices::create(&self.engine, &self.cluster, blocks::index_of(&self.engine, id)?)?;
        match self.open_segment(id, size).and_then(|segment| blocks::index(&self.engine, id, &segment)) {
            Err(error @ StoreError::Damaged(_)) => tracing::warn!(%error, "cannot index a segment"),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Verifies a segment's object. If it is missing or corrupt, returns the damage with the jobs that lost text.
    fn check_object(&self, state: &SegmentState) -> Result<Option<Damage>> {
        let SegmentRef { id, size, .. } = state.segment;
        let (detail, segment): (&str, Option<Segment>) = match self.bucket.get(id, 0..size)? {
            Some(bytes) if crc32fast::hash(&bytes) == state.checksum => return Ok(None),
            Some(bytes) => ("it fails its checksum", self.read_segment(id, Box::new(Arc::new(Vec::from(bytes)))).ok()),
            None if self.engine.has_segment(id)? => ("it is missing", None),
            None => return Ok(None),
        };
        let is_lost = |slot| segment.as_ref().is_none_or(|segment| segment.raw_chunk(slot).is_err());
        let mut jobs = Vec::new();
        self.engine.visit_stored_jobs(term("segments", id), |_, job| {
            if job.places.values().any(|place| place.segment.id == id && is_lost(place.slot)) {
                jobs.push(job.job()?.summary.id);
            }
            Ok(())
        })?;
        Ok(Some(Damage { file: self.bucket.name_of(id), detail: detail.to_owned(), remedy: Remedy::Restore, jobs }))
    }

    /// Counts those of these jobs that are not listed under their ids. A job that changes meanwhile does not count.
    fn count_unlisted(&self, jobs: &[JobNo]) -> Result<u64> {
        let mut read = Vec::new();
        for (&no, stored) in jobs.iter().zip(self.engine.get_all::<StoredJob>(jobs)?) {
            if let Some(stored) = stored.filter(|stored| !stored.value.is_tombstone()) {
                read.push((no, stored.value.job()?.summary.id.0, stored.revision));
            }
        }
        let listings = self.engine.get_all::<Listing>(read.iter().map(|(_, id, _)| id))?;
        let mut unlisted = BTreeSet::new();
        for (&(no, _, revision), listing) in read.iter().zip(listings) {
            if listing.is_none_or(|listing| !listing.value.0.contains_key(&no)) {
                unlisted.extend(self.engine.get::<StoredJob>(&no)?.filter(|job| job.revision == revision).map(|_| no));
            }
        }
        Ok(unlisted.len() as u64)
    }
}

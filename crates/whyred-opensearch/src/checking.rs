//! Checks the bucket and the derived indices against the catalogue, and rebuilds those indices.

use std::sync::Arc;

use serde_json::json;
use whyred_model::Job;
use whyred_store::{Checked, Damage, JobNo, Remedy, Result, Segment, StoreError, StoreReader, records};

use crate::columns::numbers_by_value;
use crate::reader::Reader;
use crate::rows::{self, JobState};
use crate::store::ClusterBackend;
use crate::versions::SegmentMeta;
use crate::view::View;
use crate::{blocks, indices};

const JOBS_PER_TRANSACTION: usize = 256;

impl ClusterBackend {
    /// Verifies every segment's checksum, the block index, and the indexed version of every job.
    pub(crate) fn find_damage(&self) -> Result<Checked> {
        let (state, view) = self.view()?;
        let mut damage = Vec::new();
        for meta in view.segments.values() {
            damage.extend(self.check_object(meta, &view)?);
        }
        let indexed = view.segments.values().filter(|meta| !meta.info.is_small);
        let mut unindexed = 0;
        for meta in indexed.clone() {
            let query = json!({"term": {"segment": meta.info.id}});
            let found = numbers_by_value(&self.catalogue.engine, &self.catalogue.blocks, query, None, false)
                .unwrap_or_default();
            let is_whole = found.values().any(|blocks| blocks.len() == u64::from(meta.blocks) + 1);
            unindexed += u64::from(!is_whole && self.catalogue.has_segment(meta.info.id)?);
        }
        let mut differing = 0;
        for numbers in Vec::from_iter(1..=state.last_record).chunks(JOBS_PER_TRANSACTION) {
            differing += self.count_differing(numbers)?;
        }
        for (count, file, what) in [
            (unindexed, &self.catalogue.blocks, "segments lack blocks"),
            (differing, &self.catalogue.versions, "jobs disagree with their records"),
        ] {
            let detail = format!("{count} of its {what}");
            if count > 0 {
                damage.push(Damage { file: file.clone(), detail, remedy: Remedy::Reindex, jobs: Vec::new() });
            }
        }
        Ok(Checked { jobs: view.jobs.all().len(), segments: indexed.count() as u64, damage })
    }

    /// Indexes the blocks of every segment again, and republishes every job from its records.
    pub(crate) fn rebuild_indices(&self) -> Result<()> {
        indices::create(&self.catalogue.engine, &self.cluster, indices::BLOCKS)?;
        let (state, view) = self.view()?;
        for meta in view.segments.values().filter(|meta| !meta.info.is_small) {
            match self
                .open_segment(&meta.info)
                .and_then(|segment| blocks::index(&self.catalogue, meta.info.id, &segment))
            {
                Err(error @ StoreError::Damaged(_)) => tracing::warn!(%error, "cannot index a segment"),
                outcome => outcome?,
            }
        }
        for numbers in Vec::from_iter(1..=state.last_record).chunks(JOBS_PER_TRANSACTION) {
            self.catalogue.transact(|transaction| {
                transaction.prefetch_jobs(numbers.iter().copied())?;
                for &no in numbers {
                    if transaction.get::<JobState>(&rows::job(no))?.is_some() {
                        records::republish(transaction, no)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Verifies a segment's object. If it is missing or corrupt, returns the damage with the jobs that lost text.
    fn check_object(&self, meta: &SegmentMeta, view: &View) -> Result<Option<Damage>> {
        let id = meta.info.id;
        let (detail, segment): (&str, Option<Segment>) = match self.bucket.get(id, 0..meta.info.size)? {
            Some(bytes) if crc32fast::hash(&bytes) == meta.checksum => return Ok(None),
            Some(bytes) => ("it fails its checksum", self.read_segment(id, Box::new(Arc::new(Vec::from(bytes)))).ok()),
            None if self.catalogue.has_segment(id)? => ("it is missing", None),
            None => return Ok(None),
        };
        let is_lost = |slot| segment.as_ref().is_none_or(|segment| segment.raw_chunk(slot).is_err());
        let lost = view
            .jobs
            .iter()
            .filter(|entry| entry.chunks.iter().any(|place| place.segment == id && is_lost(place.slot)));
        let jobs = lost.map(|entry| entry.row.id).collect();
        Ok(Some(Damage { file: self.bucket.name_of(id), detail: detail.to_owned(), remedy: Remedy::Restore, jobs }))
    }

    /// Counts the jobs whose indexed versions disagree with their records. Jobs that change meanwhile are skipped.
    fn count_differing(&self, numbers: &[JobNo]) -> Result<u64> {
        let (state, view) = self.view()?;
        let snapshot = Reader::new(self, state, view.clone());
        snapshot.preload(&numbers.iter().collect())?;
        let expected: Vec<(JobNo, Job)> = self.catalogue.transact(|transaction| {
            transaction.prefetch_jobs(numbers.iter().copied())?;
            let mut jobs = Vec::new();
            for &no in numbers {
                if let Some(state) =
                    transaction.get::<JobState>(&rows::job(no))?.filter(|state| state.born <= view.generation)
                {
                    jobs.push((no, records::job(transaction, no)?.with_diagnosis(state.diagnosis)));
                }
            }
            Ok(jobs)
        })?;
        let mut differing = 0;
        for (no, job) in expected {
            if view.jobs.get(no).is_none() || *snapshot.job(no)? != job {
                differing += 1;
            }
        }
        Ok(differing)
    }
}

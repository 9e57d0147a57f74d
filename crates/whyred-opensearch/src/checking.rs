//! Compares the bucket and the derived indices with the catalogue, and makes the latter anew.

use std::sync::Arc;

use serde_json::json;
use whyred_model::Job;
use whyred_store::ledger::{self, Ledger};
use whyred_store::{Checked, Damage, JobNo, Remedy, Result, Segment, Snapshot, StoreError};

use crate::columns::numbers_by;
use crate::rows::{self, JobState};
use crate::snapshot::ClusterSnapshot;
use crate::versions::SegmentFacts;
use crate::view::View;
use crate::{ClusterStore, blocks, indices};

const JOBS_PER_TRANSACTION: usize = 256;

impl ClusterStore {
    pub(crate) fn find_damage(&self) -> Result<Checked> {
        let (state, view) = self.view()?;
        let mut damage = Vec::new();
        for facts in view.segments.values() {
            damage.extend(self.check_object(facts, &view)?);
        }
        let indexed = view.segments.values().filter(|facts| !facts.row.is_pending);
        let mut unindexed = 0;
        for facts in indexed.clone() {
            let query = json!({"term": {"segment": facts.row.id}});
            let found =
                numbers_by(&self.catalogue.engine, &self.catalogue.blocks, query, None, false).unwrap_or_default();
            let is_whole = found.values().any(|blocks| blocks.len() == u64::from(facts.blocks) + 1);
            unindexed += u64::from(!is_whole && self.catalogue.has_segment(facts.row.id)?);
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
            damage.extend((count > 0).then(|| Damage::new(file.clone(), detail, Remedy::Reindex, Vec::new())));
        }
        let mut checked = Checked::default();
        checked.jobs = view.roster.all().len();
        checked.segments = indexed.count() as u64;
        checked.damage = damage;
        Ok(checked)
    }

    pub(crate) fn derive_anew(&self) -> Result<()> {
        indices::create(&self.catalogue.engine, &self.cluster, indices::BLOCKS)?;
        let (state, view) = self.view()?;
        for facts in view.segments.values().filter(|facts| !facts.row.is_pending) {
            match self.open_segment(facts).and_then(|segment| blocks::index(&self.catalogue, facts.row.id, &segment)) {
                Err(error @ StoreError::Damaged(_)) => tracing::warn!(%error, "cannot index a segment"),
                outcome => outcome?,
            }
        }
        for numbers in Vec::from_iter(1..=state.last_record).chunks(JOBS_PER_TRANSACTION) {
            self.catalogue.transact(|transaction| {
                transaction.prefetch_jobs(numbers.iter().copied())?;
                for &no in numbers {
                    if transaction.get::<JobState>(&rows::job(no))?.is_some() {
                        let job = ledger::job(transaction, no)?;
                        transaction.retract(no, job)?;
                        ledger::publish_anew(transaction, no)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn check_object(&self, facts: &SegmentFacts, view: &View) -> Result<Option<Damage>> {
        let id = facts.row.id;
        let (detail, segment): (&str, Option<Segment>) = match self.bucket.get(id, 0..facts.row.size)? {
            Some(bytes) if crc32fast::hash(&bytes) == facts.checksum => return Ok(None),
            Some(bytes) => ("it fails its checksum", self.read_segment(id, Box::new(Arc::new(Vec::from(bytes)))).ok()),
            None if self.catalogue.has_segment(id)? => ("it is missing", None),
            None => return Ok(None),
        };
        let is_lost = |slot| segment.as_ref().is_none_or(|segment| segment.raw_chunk(slot).is_err());
        let lost = view
            .roster
            .newest_first()
            .filter(|row| row.chunks.iter().any(|place| place.segment == id && is_lost(place.slot)));
        let jobs = lost.map(|row| row.id).collect();
        Ok(Some(Damage::new(self.bucket.name_of(id), detail.to_owned(), Remedy::Restore, jobs)))
    }

    /// A job that has changed meanwhile is passed over.
    fn count_differing(&self, numbers: &[JobNo]) -> Result<u64> {
        let (state, view) = self.view()?;
        let snapshot = ClusterSnapshot::new(self, state, view.clone());
        snapshot.preload(&numbers.iter().collect())?;
        let expected: Vec<(JobNo, Job)> = self.catalogue.transact(|transaction| {
            transaction.prefetch_jobs(numbers.iter().copied())?;
            let mut jobs = Vec::new();
            for &no in numbers {
                if let Some(state) =
                    transaction.get::<JobState>(&rows::job(no))?.filter(|state| state.born <= view.generation)
                {
                    jobs.push((no, ledger::job(transaction, no)?.with_diagnosis(state.diagnosis)));
                }
            }
            Ok(jobs)
        })?;
        let differs =
            |(no, job): &(JobNo, Job)| Ok(u64::from(view.roster.row(*no).is_none() || *snapshot.job(*no)? != *job));
        expected.iter().map(differs).sum()
    }
}

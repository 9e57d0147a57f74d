//! Works out the runners' time that each failure has cost: that of its own jobs, and of those that they cancelled.

use std::collections::{HashMap, HashSet};

use whyred_model::{CauseKind, Conclusion, Job, JobId, RunId};
use whyred_query::Field;
use whyred_store::{Bucket, Deadline, JobQuery, JobSet, Number, Order, Result, Snapshot, StoreError};
use whyred_triage::causes;

const JOBS_PER_BATCH: usize = 512;

/// What one failure has cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) seconds: f64,
    /// The jobs that fail-fast cancelled because of it.
    pub(crate) cancelled_jobs: u64,
    /// Those of its own and of the cancelled jobs whose duration is not known.
    pub(crate) untimed_jobs: u64,
}

/// The costs of some failures, by their signatures.
pub(crate) struct Costs {
    by_signature: HashMap<String, Cost>,
    /// The deadline passed before all cancelled jobs were added.
    pub(crate) is_incomplete: bool,
}

impl Costs {
    /// Works out what the failures of these jobs have cost. `groups` are the jobs' buckets by signature.
    ///
    /// A cancelled job counts whether or not it is among `failed`. If it has several possible culprits, they share it.
    pub(crate) fn of(
        snapshot: &Snapshot<'_>,
        failed: &JobSet,
        groups: &[Bucket],
        deadline: Deadline<'_>,
    ) -> Result<Self> {
        let own_cost = |group: &Bucket| {
            Some((group.key[0].clone()?, Cost { seconds: group.statistics.seconds as f64, ..Cost::default() }))
        };
        let mut costs = Self { by_signature: groups.iter().filter_map(own_cost).collect(), is_incomplete: false };
        let untimed = snapshot.narrowed(failed, JobQuery::Range(Number::Duration, 0..i64::MAX).negated())?;
        for (signature, jobs) in snapshot.value_counts(&Field::Signature, &untimed)? {
            costs.by_signature.entry(signature).or_default().untimed_jobs = jobs;
        }
        match costs.add_cancelled_jobs(snapshot, failed, deadline) {
            Err(StoreError::OutOfTime) => costs.is_incomplete = true,
            other => other?,
        }
        Ok(costs)
    }

    /// Returns the cost of the failure that a bucket by signature stands for.
    pub(crate) fn of_group(&self, group: &Bucket) -> Cost {
        group.key[0].as_ref().and_then(|signature| self.by_signature.get(signature)).copied().unwrap_or_default()
    }

    /// Goes through the runs that have both one of the `failed` jobs and a cancelled one.
    fn add_cancelled_jobs(&mut self, snapshot: &Snapshot<'_>, failed: &JobSet, deadline: Deadline<'_>) -> Result<()> {
        let cancelled = JobQuery::ended_in(&[Conclusion::Cancelled]);
        let has_more_failed = snapshot.len_of(failed)? > snapshot.count(&cancelled)?;
        let [fewer, more] = if has_more_failed { [cancelled, failed.query()] } else { [failed.query(), cancelled] };
        let in_runs = |runs: &HashSet<RunId>| JobQuery::is_one_of(&Field::Run.alias_column(), runs);
        let mut seen = HashSet::new();
        for page in snapshot.in_order(fewer, Order::NewestFirst, JOBS_PER_BATCH) {
            for batch in page?.chunks(JOBS_PER_BATCH) {
                deadline.check()?;
                let candidates = HashSet::from_iter(batch.iter().map(|row| row.run_id).filter(|&run| seen.insert(run)));
                let partners = snapshot.rows(&snapshot.find(&in_runs(&candidates).and(more.clone()))?)?;
                // The column also has the ids that a job's run had before.
                let runs =
                    HashSet::from_iter(partners.iter().map(|row| row.run_id).filter(|run| candidates.contains(run)));
                if runs.is_empty() {
                    continue;
                }
                let has_no_part = JobQuery::ended_in(&[Conclusion::Success, Conclusion::Skipped]);
                let members = snapshot.find(&in_runs(&runs).and(has_no_part.negated()))?;
                let counted = snapshot.find(&JobQuery::among(&members).and(failed.query()))?;
                snapshot.preload(&members)?;
                let mut jobs = members
                    .iter()
                    .map(|no| Ok((snapshot.job(no)?, counted.contains(no))))
                    .collect::<Result<Vec<_>>>()?;
                jobs.retain(|(job, _)| runs.contains(&job.summary.run_id));
                jobs.sort_by_key(|(job, _)| job.summary.run_id);
                for run in jobs.chunk_by(|(one, _), (next, _)| one.summary.run_id == next.summary.run_id) {
                    let signature = |job: &Job| Some((job.summary.id, job.diagnosis.as_ref()?.signature?.to_string()));
                    let signatures = run
                        .iter()
                        .filter(|(_, is_counted)| *is_counted)
                        .filter_map(|(job, _)| signature(job))
                        .collect();
                    self.add_run(&Vec::from_iter(run.iter().map(|(job, _)| &**job)), &signatures);
                }
            }
        }
        Ok(())
    }

    /// Adds the cancelled jobs of one run. `signatures` has those of its jobs whose failures are being counted.
    fn add_run(&mut self, run: &[&Job], signatures: &HashMap<JobId, String>) {
        for (job, cause) in run.iter().zip(causes(run)) {
            // A cancelled job with a failure of its own has been counted under that.
            let Some(cause) =
                cause.filter(|cause| cause.kind == CauseKind::FailFast && !signatures.contains_key(&job.summary.id))
            else {
                continue;
            };
            let culprits = Vec::from_iter(cause.job.iter().chain(&cause.candidates));
            let mut blamed = Vec::from_iter(culprits.iter().filter_map(|id| signatures.get(id)));
            blamed.sort_unstable();
            for same in blamed.chunk_by(|one, next| one == next) {
                let cost = self.by_signature.entry(same[0].clone()).or_default();
                cost.seconds +=
                    f64::from(job.summary.duration.unwrap_or(0)) * same.len() as f64 / culprits.len() as f64;
                cost.cancelled_jobs += 1;
                cost.untimed_jobs += u64::from(job.summary.duration.is_none());
            }
        }
    }
}

//! Notices jobs whose verdicts change. A verdict rests on other jobs, so it can change although its job does not.

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_query::{Expr, Field, LOWERCASE_REPO_COLUMN};
use whyred_store::{Deadline, JobQuery, Number, Result, Snapshot, matching};
use whyred_triage::FLAKY_WITHIN;

/// The jobs that passed each of a query's filters on verdicts in one snapshot.
#[derive(Default)]
pub(crate) struct VerdictWatch {
    filters: Vec<(Expr, RoaringBitmap)>,
    /// The snapshot's number of jobs and its last arrival, which tell a later snapshot whether jobs have been removed.
    job_count: u64,
    last_arrival: u64,
}

impl VerdictWatch {
    /// Finds the jobs that pass each filter on verdicts in `query`. The deadline must leave time for all of them.
    pub(crate) fn start(snapshot: &Snapshot<'_>, query: &Expr, deadline: Deadline<'_>) -> Result<Self> {
        let mut watch = Self::default();
        for leaf in query.leaves() {
            if matches!(leaf, Expr::Filter(filter) if filter.verdicts().next().is_some()) {
                let found = matching(snapshot, leaf, JobQuery::ALL, Timestamp::now(), deadline)?;
                watch.filters.push((leaf.clone(), found.jobs));
                watch.job_count = snapshot.count(&JobQuery::ALL)?;
                watch.last_arrival = snapshot.last_arrival()?;
            }
        }
        Ok(watch)
    }

    /// Returns the watch for a later snapshot, and the jobs that pass other filters there than they did before.
    ///
    /// `changed` holds the jobs that have been added or changed in between.
    pub(crate) fn updated(
        &self,
        snapshot: &Snapshot<'_>,
        changed: &RoaringBitmap,
        deadline: Deadline<'_>,
    ) -> Result<(Self, RoaringBitmap)> {
        if self.filters.is_empty() {
            return Ok((Self::default(), RoaringBitmap::new()));
        }
        let job_count = snapshot.count(&JobQuery::ALL)?;
        let added = snapshot.rows(changed)?.iter().filter(|row| row.arrival > self.last_arrival).count() as u64;
        let has_lost_jobs = job_count != self.job_count + added;
        let affected = if has_lost_jobs { JobQuery::ALL } else { affected_by(snapshot, changed)? };
        let revisited = snapshot.find(&affected)?;

        let mut filters = Vec::new();
        let mut with_new_verdict = RoaringBitmap::new();
        for (filter, before) in &self.filters {
            let found = matching(snapshot, filter, affected.clone(), Timestamp::now(), deadline)?;
            let now = (before - &revisited) | found.jobs;
            with_new_verdict |= &now ^ before;
            filters.push((filter.clone(), now));
        }
        Ok((Self { filters, job_count, last_arrival: snapshot.last_arrival()? }, with_new_verdict))
    }
}

/// Matches the `changed` jobs and every job whose verdict can rest on one of them.
///
/// A verdict rests on earlier jobs of the same repository, and on passes that follow within a week.
fn affected_by(snapshot: &Snapshot<'_>, changed: &RoaringBitmap) -> Result<JobQuery> {
    let rows = snapshot.rows(changed)?;
    let mut affected = vec![JobQuery::among(changed)];
    for (repo, jobs) in snapshot.values_among(&Field::Repo, changed)? {
        if let Some(earliest) = rows.of(&jobs).map(|row| row.created).min() {
            let period = JobQuery::Range(Number::Created, earliest - FLAKY_WITHIN..i64::MAX);
            affected.push(period.and(JobQuery::is(LOWERCASE_REPO_COLUMN, repo.to_lowercase())));
        }
    }
    Ok(JobQuery::Or(affected))
}

//! Notices jobs whose verdicts change. A verdict rests on other jobs, so it can change although its job does not.

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_query::{Expr, Field, LOWERCASE_REPO_COLUMN};
use whyred_store::{Deadline, JobQuery, Number, Result, Snapshot, matching};
use whyred_triage::FLAKY_WITHIN;

/// A tail looks again at the blame of the failures that started up to this many microseconds before a job that changed.
const BLAME_REVISITED_FOR: i64 = 24 * 3_600 * 1_000_000;

/// The jobs that passed each of a query's filters on verdicts in one snapshot.
#[derive(Default)]
pub(crate) struct VerdictWatch {
    filters: Vec<(Expr, RoaringBitmap)>,
    /// True if the query filters by blame, which is worked out anew for the recent failures.
    watches_blame: bool,
    /// The snapshot's number of jobs and its last arrival, which tell a later snapshot whether jobs have been removed.
    job_count: u64,
    last_arrival: u64,
}

impl VerdictWatch {
    /// Finds the jobs that pass each filter on verdicts in `query`. The deadline must leave time for all of them.
    pub(crate) fn start(snapshot: &Snapshot<'_>, query: &Expr, deadline: Deadline<'_>) -> Result<Self> {
        let mut watch = Self::default();
        for leaf in query.leaves() {
            watch.watches_blame |= matches!(leaf, Expr::Filter(filter) if *filter.field() == Field::Blame);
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
        let watches_blame = self.watches_blame;
        let mut with_new_verdict = if watches_blame { failures_near(snapshot, changed)? } else { RoaringBitmap::new() };
        if self.filters.is_empty() {
            return Ok((Self { watches_blame, ..Self::default() }, with_new_verdict));
        }
        let job_count = snapshot.count(&JobQuery::ALL)?;
        let added = snapshot.rows(changed)?.iter().filter(|row| row.arrival > self.last_arrival).count() as u64;
        let has_lost_jobs = job_count != self.job_count + added;
        let affected = if has_lost_jobs { JobQuery::ALL } else { affected_by(snapshot, changed)? };
        let revisited = snapshot.find(&affected)?;

        let mut filters = Vec::new();
        for (filter, before) in &self.filters {
            let found = matching(snapshot, filter, affected.clone(), Timestamp::now(), deadline)?;
            let now = (before - &revisited) | found.jobs;
            with_new_verdict |= &now ^ before;
            filters.push((filter.clone(), now));
        }
        Ok((Self { filters, watches_blame, job_count, last_arrival: snapshot.last_arrival()? }, with_new_verdict))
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

/// Returns the failed jobs whose blame the `changed` jobs are likely to bear on.
fn failures_near(snapshot: &Snapshot<'_>, changed: &RoaringBitmap) -> Result<RoaringBitmap> {
    let ended = snapshot.select(&JobQuery::among(changed).and(JobQuery::ended_in(&[Conclusion::Running]).negated()))?;
    let Some((first, last)) = snapshot.statistics(&ended)?.span else { return Ok(RoaringBitmap::new()) };
    let period = JobQuery::Range(Number::Created, first - BLAME_REVISITED_FOR..last + BLAME_REVISITED_FOR);
    snapshot.find(&period.and(JobQuery::has(Field::Signature.column())))
}

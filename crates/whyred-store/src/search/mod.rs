//! The query executor. The job index answers filters, the block index proposes blocks, and the matcher decides on lines.

mod evaluator;
mod hits;
mod kept_line;
mod order;
mod paste;
mod pipeline;
mod plan;
mod request;
mod segment_search;
mod sweep;
mod term;
mod unreadable;

use std::collections::BTreeSet;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_query::{Expr, Term};

pub use self::hits::{Described, Hit, Match, Window};
pub use self::order::{Position, SortValue, page};
pub use self::pipeline::{Group, JobFields, LineRow, ResultRow, RowPosition, StepRow, TestRow};
use self::plan::Plan;
use self::request::MAX_TERMS_SHOWN;
pub use self::request::{PageEnd, PipelineLimits, Search, Total};
use self::term::TermSearch;
use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::job_row::{JobNo, JobRow};
use crate::job_set::JobSet;
use crate::known::{IssueMatches, match_issues};
use crate::log::LogReader;
use crate::snapshot::{Snapshot, Undiagnosed};

/// The result of a search.
pub struct Found {
    pub total: u64,
    /// The search stopped once its page was full, so more jobs than `total` may match.
    pub stopped_early: bool,
    /// All matching jobs, on every page.
    pub jobs: JobSet,
    /// Some jobs were not searched: time ran out, or they cannot be read, or they have no diagnosis yet.
    pub partial: bool,
    /// Only the newest jobs were searched.
    pub is_out_of_time: bool,
    /// The search met damaged data, so trying again does not make it whole.
    pub met_damage: bool,
    pub hits: Vec<Hit>,
    /// Where this page ends, if more hits or rows follow.
    pub next: Option<PageEnd>,
    pub groups: Option<Vec<Group>>,
    /// The lines, steps or tests, if those are the result.
    pub rows: Option<Vec<ResultRow>>,
    /// The result of a final `| count`.
    pub count: Option<u64>,
    pub warnings: Vec<String>,
}

/// The jobs that [`matching`] has found.
pub struct Matching {
    pub jobs: RoaringBitmap,
    /// The deadline passed before all jobs were searched.
    pub partial: bool,
    /// The jobs that are not known to match or not to.
    pub unsearched: RoaringBitmap,
}

/// Runs a search. If part of the backend is down, it searches the jobs that can be reached, and says so.
pub fn search(snapshot: &Snapshot<'_>, search: &Search<'_>) -> Result<Found> {
    let unreachable = snapshot.give_up_on_unreachable();
    let mut plan =
        Plan::new(snapshot, &search.query.filter, pipeline::jobs_ahead(search), search.now, search.deadline)?;
    let mut warnings =
        Vec::from_iter(unreachable.as_ref().map(|cause| format!("{cause}, so some jobs could not be searched")));
    let (mut outcome, output) = pipeline::run(snapshot, search, &mut plan, &mut warnings)?;
    if let Total::Within(time) = search.total
        && outcome.stopped_early
    {
        plan.count_the_rest(&mut outcome, time)?;
    }
    let is_incomplete = outcome.is_out_of_time || !outcome.unreadable.jobs.is_empty() || unreachable.is_some();
    let page: Vec<(JobRow, u64)> = output.jobs.into_iter().map(|row| (row, 0)).collect();
    let terms = plan.wanted_terms().take(MAX_TERMS_SHOWN).collect();
    let mut hits = Vec::new();
    let mut unquoted_hits = 0;
    for (hit, error) in hits::describe(snapshot, &page, terms, search)? {
        hits.push(hit);
        match error {
            Some(StoreError::OutOfTime) => unquoted_hits += 1,
            Some(error) => outcome.unreadable.note(error)?,
            None => {}
        }
    }
    warnings.extend(outcome.unreadable.warning());
    if unquoted_hits > 0 {
        let hits = whyred_triage::count(unquoted_hits, "hit");
        warnings.push(format!("there was no time left (search.timeout) to quote the lines of {hits}"));
    }
    let undiagnosed = snapshot.undiagnosed().and_then(Undiagnosed::warning);
    let partial = is_incomplete || undiagnosed.is_some();
    warnings.extend(undiagnosed);
    Ok(Found {
        total: snapshot.len_of(&outcome.matched)?,
        stopped_early: outcome.stopped_early,
        jobs: outcome.matched,
        partial,
        is_out_of_time: outcome.is_out_of_time,
        met_damage: outcome.unreadable.causes.iter().any(|cause| matches!(cause, StoreError::Damaged(_))),
        hits,
        next: output.next,
        groups: output.groups,
        rows: output.rows,
        count: output.count,
        warnings,
    })
}

/// Returns hits for jobs that are known to match. Each job comes with how many lines at the start of its log to skip.
pub fn hits_after(snapshot: &Snapshot<'_>, search: &Search<'_>, jobs: &[(JobRow, u64)]) -> Result<Vec<Described>> {
    let no_jobs = JobQuery::Or(Vec::new());
    let mut plan = Plan::new(snapshot, &search.query.filter, no_jobs, search.now, search.deadline)?;
    hits::describe(snapshot, jobs, plan.wanted_terms().take(MAX_TERMS_SHOWN).collect(), search)
}

/// Returns the numbers of the first `limit` lines of a job's log that hold any of `terms`.
pub fn matching_lines(
    snapshot: &Snapshot<'_>,
    job: JobNo,
    terms: &[Term],
    limit: usize,
    deadline: Deadline<'_>,
) -> Result<Vec<u64>> {
    let log = LogReader::open(snapshot, job)?;
    let places: Vec<_> = log.chunks().map(|(place, _)| *place).collect();
    let mut numbers = BTreeSet::new();
    for term in terms.iter().take(MAX_TERMS_SHOWN) {
        let mut search = TermSearch::new(term, true);
        search.prepare(snapshot, &places, deadline)?;
        numbers.extend(search.matching_lines(&log, 0, limit, deadline)?);
    }
    Ok(numbers.into_iter().take(limit).collect())
}

/// Finds the jobs that meet both `filter` and `within`. Damaged jobs are left out, and jobs out of reach are an error.
pub fn matching(
    snapshot: &Snapshot<'_>,
    filter: &Expr,
    within: JobQuery,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Matching> {
    let outcome = plan::run_among(snapshot, filter, within, now, deadline)?;
    let (jobs, unsearched) = (snapshot.list(&outcome.matched)?, snapshot.list(&outcome.unsearched)?);
    Ok(Matching { jobs, partial: outcome.is_out_of_time, unsearched })
}

/// Returns the jobs that match, or as many of them as are found by the deadline.
pub fn select(snapshot: &Snapshot<'_>, filter: &Expr, now: Timestamp, deadline: Deadline<'_>) -> Result<JobSet> {
    Ok(Plan::new(snapshot, filter, JobQuery::ALL, now, deadline)?.run()?.matched)
}

/// Counts the jobs that [`select`] returns.
pub fn count(snapshot: &Snapshot<'_>, filter: &Expr, now: Timestamp, deadline: Deadline<'_>) -> Result<u64> {
    snapshot.len_of(&select(snapshot, filter, now, deadline)?)
}

/// Returns, for the query of each known issue, its matches among those of `jobs` that have a diagnosis.
pub fn match_known_issues(
    snapshot: &Snapshot<'_>,
    queries: &[Expr],
    jobs: &RoaringBitmap,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<IssueMatches>> {
    match_issues(snapshot, queries, jobs, &plan::issue_runner(snapshot, now, deadline), deadline)
}

//! The query executor: filters, then candidate blocks, then lines, then jobs.

mod groups;
mod hits;
mod order;
mod paste;
mod plan;
mod term;

use std::collections::BTreeSet;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_query::{Expr, Query, Term};

pub use self::groups::Group;
pub use self::hits::{Described, Hit, Match, Window};
pub use self::order::Position;
use self::plan::Plan;
use self::term::TermSearch;
use crate::error::unless_unreadable;
use crate::{Deadline, JobRow, LogReader, Result, Snapshot, StoreError, Undiagnosed};

/// Of a long paste, only the first terms have their lines looked up.
const MAX_TERMS_SHOWN: usize = 50;

#[non_exhaustive]
pub struct Search<'a> {
    /// With its saved queries replaced by their filters.
    pub query: &'a Query,
    /// What `since:` counts back from.
    pub now: Timestamp,
    pub deadline: Deadline<'a>,
    pub limit: usize,
    /// Where the page before ended.
    pub after: Option<&'a Position>,
    /// The most matching lines per hit.
    pub max_matches: usize,
    /// Lines before and after each.
    pub context: u64,
    pub max_groups: usize,
    /// A term for each line of a paste of several. A hit's matches then start where most of them stand together.
    pub pasted_lines: &'a [Term],
}

#[non_exhaustive]
pub struct Found {
    pub total: u64,
    pub jobs: RoaringBitmap,
    /// Some jobs were not searched: time ran out, or they cannot be read, or they have no diagnosis yet.
    pub partial: bool,
    /// Only the newest jobs were searched.
    pub is_out_of_time: bool,
    pub hits: Vec<Hit>,
    pub next: Option<Position>,
    pub groups: Option<Vec<Group>>,
    /// There are more than `max_groups`, and none is given.
    pub has_too_many_groups: bool,
    pub warnings: Vec<String>,
}

impl<'a> Search<'a> {
    /// One that gives no hits.
    pub fn new(query: &'a Query, now: Timestamp, deadline: Deadline<'a>, max_groups: usize) -> Self {
        Self { query, now, deadline, limit: 0, after: None, max_matches: 0, context: 0, max_groups, pasted_lines: &[] }
    }
}

pub fn search(snapshot: &dyn Snapshot, search: &Search<'_>) -> Result<Found> {
    match search_among(snapshot, search, None) {
        Err(error @ StoreError::Unavailable(_)) => match snapshot.settle_for_reachable()? {
            Some(reachable) => search_among(snapshot, search, Some((reachable, error))),
            None => Err(error),
        },
        found => found,
    }
}

/// `reachable` has the only jobs that can be searched, and the reason.
fn search_among(
    snapshot: &dyn Snapshot,
    search: &Search<'_>,
    reachable: Option<(RoaringBitmap, StoreError)>,
) -> Result<Found> {
    let roster = snapshot.roster()?;
    let mut plan = Plan::new(snapshot, &search.query.filter, search.now, search.deadline)?;
    let mut outcome = plan.run()?;
    if let Some((reachable, cause)) = reachable {
        outcome.matched &= &reachable;
        outcome.searched &= &reachable;
        outcome.unreadable.jobs |= roster.all() - reachable;
        outcome.unreadable.causes.insert(cause);
    }
    let mut warnings = Vec::new();
    let groups = groups::aggregate(snapshot, search, &outcome, &mut warnings)?;
    let (page, next) = order::page(snapshot, &roster, &outcome.matched, search)?;
    let page: Vec<(&JobRow, u64)> = page.into_iter().map(|row| (row, 0)).collect();
    let terms = plan.wanted_terms().take(MAX_TERMS_SHOWN).collect();
    let (hits, errors): (Vec<Hit>, Vec<_>) = hits::describe(snapshot, &page, terms, search)?.into_iter().unzip();
    let (late, errors): (Vec<_>, Vec<_>) =
        errors.into_iter().flatten().partition(|error| *error == StoreError::OutOfTime);
    errors
        .into_iter()
        .try_for_each(|error| unless_unreadable::<()>(Err(error), &mut outcome.unreadable.causes).map(drop))?;
    warnings.extend(outcome.unreadable.warning());
    if !late.is_empty() {
        let hits = whyred_triage::count(late.len() as u64, "hit");
        warnings.push(format!("there was no time left (search.timeout) to quote the lines of {hits}"));
    }
    let undiagnosed = snapshot.undiagnosed().and_then(Undiagnosed::warning);
    let partial = outcome.searched.len() < roster.all().len() || undiagnosed.is_some();
    warnings.extend(undiagnosed);
    Ok(Found {
        total: outcome.matched.len(),
        jobs: outcome.matched,
        partial,
        is_out_of_time: outcome.is_out_of_time,
        hits,
        next,
        has_too_many_groups: groups.is_err(),
        groups: groups.unwrap_or_default(),
        warnings,
    })
}

/// Hits for jobs that are known to match, each without this many lines at the start of its log.
pub fn hits_after(snapshot: &dyn Snapshot, search: &Search<'_>, jobs: &[(&JobRow, u64)]) -> Result<Vec<Described>> {
    let mut plan = Plan::new(snapshot, &search.query.filter, search.now, search.deadline)?;
    hits::describe(snapshot, jobs, plan.wanted_terms().take(MAX_TERMS_SHOWN).collect(), search)
}

/// The numbers of the first `limit` lines of a job's log that hold any of `terms`.
pub fn matching_lines(
    snapshot: &dyn Snapshot,
    row: &JobRow,
    terms: &[Term],
    limit: usize,
    deadline: Deadline<'_>,
) -> Result<Vec<u64>> {
    let (log, mut numbers) = (LogReader::open(snapshot, row.no)?, BTreeSet::new());
    for term in terms.iter().take(MAX_TERMS_SHOWN) {
        let mut search = TermSearch::new(term, true);
        search.prepare(snapshot, row, deadline)?;
        numbers.extend(search.matching_lines(row, &log, 0, limit, deadline)?);
    }
    Ok(numbers.into_iter().take(limit).collect())
}

#[non_exhaustive]
pub struct Matching {
    pub jobs: RoaringBitmap,
    /// The deadline passed before all were searched.
    pub partial: bool,
    /// The jobs that are not known to match or not to.
    pub unsearched: RoaringBitmap,
}

/// Those of `jobs` that can be read, and match.
pub fn matching(
    snapshot: &dyn Snapshot,
    filter: &Expr,
    jobs: &RoaringBitmap,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Matching> {
    let outcome = Plan::new(snapshot, filter, now, deadline)?.within(jobs).run()?;
    // Whoever follows the store would never come back to the jobs that were out of reach.
    if let Some(passing) = outcome.unreadable.causes.into_iter().find(|cause| !matches!(cause, StoreError::Damaged(_)))
    {
        return Err(passing);
    }
    Ok(Matching { partial: outcome.is_out_of_time, unsearched: jobs - outcome.searched, jobs: outcome.matched })
}

/// How many jobs match, or at least as many as were found by the deadline.
pub fn count(snapshot: &dyn Snapshot, filter: &Expr, now: Timestamp, deadline: Deadline<'_>) -> Result<u64> {
    Ok(Plan::new(snapshot, filter, now, deadline)?.run()?.matched.len())
}

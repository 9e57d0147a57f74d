//! Follows a query: gives the jobs that come to match it, and the new matching lines of those that did.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use whyred_model::Source;
use whyred_query::{Expr, Query};
use whyred_store::{Deadline, Hit, JobNo, JobRow, Search, Snapshot, StoreError, hits_after, matching};

use crate::error::Result;
use crate::search::MAX_MATCHES;
use crate::{SearchRequest, Service, ServiceError, saved};

const DEFAULT_MATCHES: usize = 100;
const LONG_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct TailRequest {
    /// As for a search, without stages.
    #[serde(alias = "query")]
    pub q: String,
    /// Start with this many of the jobs that match already.
    pub limit: usize,
    #[param(maximum = 1000)]
    pub context: u64,
    /// The most lines of a job in one event. The default is 100.
    pub max_matches: Option<usize>,
    pub strict: bool,
    pub literal: bool,
}

pub struct Tail {
    query: Query,
    context: u64,
    max_matches: usize,
    generation: u64,
    /// The jobs that match, each with the number of log lines that are dealt with.
    known: HashMap<JobNo, u64>,
    /// The jobs that the next poll looks at even if they do not change. They had no diagnosis yet, or time ran out,
    /// or they have more new matches than one hit took.
    postponed: RoaringBitmap,
    /// The most jobs that a poll looks at. It shrinks while polls run out of time.
    jobs_per_poll: usize,
    /// For each verdict in the query, the jobs that had it.
    verdicts: Vec<RoaringBitmap>,
}

impl Tail {
    /// Also gives the hits to start with, the oldest first.
    pub fn start(service: &Service, request: TailRequest) -> Result<(Self, Vec<Hit>)> {
        let TailRequest { q, limit, context, max_matches, strict, literal } = request;
        let search = SearchRequest { q, limit: Some(limit), context, max_matches, strict, literal, cursor: None };
        let snapshot = service.snapshot_for_text(&search.q)?;
        let (reply, jobs) = service.search_in(&*snapshot, &search)?;
        let Query { filter, stages } = whyred_query::parse_accepted(&reply.query)?.query;
        if stages != Default::default() {
            return Err(ServiceError::Invalid(
                "a query with a stage cannot be followed; leave out what comes after `|`".to_owned(),
            ));
        }
        let query = Query { filter: saved::expand(&filter, service)?, stages };
        let tail = Self {
            verdicts: holders_of_verdicts(service, &*snapshot, &query)?,
            query,
            context,
            max_matches: max_matches.unwrap_or(DEFAULT_MATCHES).clamp(1, MAX_MATCHES),
            generation: snapshot.generation(),
            postponed: undiagnosed(&*snapshot),
            jobs_per_poll: usize::MAX,
            known: snapshot.roster()?.rows(&jobs).map(|row| (row.no, row.log_lines)).collect(),
        };
        Ok((tail, reply.hits.into_iter().rev().collect()))
    }

    /// What is new since the last call. A call that fails changes nothing, so it can be repeated.
    pub fn poll(&mut self, service: &Service) -> Result<Vec<Hit>> {
        if self.postponed.is_empty() && service.snapshot()?.generation() == self.generation {
            return Ok(Vec::new());
        }
        let snapshot = &*service.snapshot_for(&self.query)?;
        // The wait for diagnoses must not use up the time for searching, or a backlog would keep every poll from it.
        let (roster, service) = (snapshot.roster()?, &service.with_new_deadline());
        // A verdict rests on other jobs, so it can change although its job does not.
        let verdicts = holders_of_verdicts(service, snapshot, &self.query)?;
        let revisited = verdicts.iter().zip(&self.verdicts).map(|(now, before)| now ^ before).union() | &self.postponed;
        let is_due = |row: &&JobRow| row.changed > self.generation || revisited.contains(row.no);
        let mut due: Vec<&JobRow> = roster.newest_first().rev().filter(is_due).collect();
        let mut postponed = undiagnosed(snapshot);
        postponed.extend(due.drain(self.jobs_per_poll.min(due.len())..).map(|row| row.no));

        // A job that is too slow to search by itself gets the time that it takes, or the tail would never get past it.
        let now = Timestamp::now();
        let deadline = if self.jobs_per_poll == 1 { long_deadline(service) } else { service.deadline() };
        let numbers: RoaringBitmap = due.iter().map(|row| row.no).collect();
        let found = matching(snapshot, &self.query.filter, &numbers, now, deadline)?;
        let matching_rows = due.into_iter().filter(|row| found.jobs.contains(row.no));
        let jobs: Vec<(&JobRow, u64)> =
            matching_rows.map(|row| (row, self.known.get(&row.no).copied().unwrap_or(0))).collect();
        let mut search = Search::new(&self.query, now, deadline, service.limits.max_groups);
        (search.max_matches, search.context) = (self.max_matches, self.context);
        let hits = hits_after(snapshot, &search, &jobs)?;

        let is_out_of_time = found.partial || hits.iter().any(|(_, error)| *error == Some(StoreError::OutOfTime));
        self.jobs_per_poll =
            if is_out_of_time { (numbers.len() as usize / 2).max(1) } else { self.jobs_per_poll.saturating_mul(2) };
        (numbers - &found.jobs - &found.unsearched).iter().for_each(|job| _ = self.known.remove(&job));
        if found.partial {
            postponed |= found.unsearched;
        }
        let mut news = Vec::new();
        for ((mut hit, error), (row, dealt_with)) in hits.into_iter().zip(jobs) {
            // Damage does not pass, so such a job is told of without its lines.
            if error.is_some_and(|error| !matches!(error, StoreError::Damaged(_))) {
                postponed.insert(row.no);
                continue;
            }
            let last_shown =
                hit.matches.iter().filter(|found| found.source == Source::Log).map(|found| found.line).max();
            // The last line may be unfinished, and come to match later.
            let mut dealt_with = dealt_with.max(row.log_lines.saturating_sub(1)).max(last_shown.unwrap_or(0));
            if let Some(line) = last_shown.filter(|_| hit.more_matches) {
                postponed.insert(row.no);
                dealt_with = line;
            }
            let is_new = self.known.insert(row.no, dealt_with).is_none();
            hit.matches.retain(|found| is_new || found.source == Source::Log);
            if is_new || !hit.matches.is_empty() {
                news.push(hit);
            }
        }
        (self.generation, self.postponed, self.verdicts) = (snapshot.generation(), postponed, verdicts);
        Ok(news)
    }
}

/// For work that a tail cannot do in parts. It still ends when the client leaves.
fn long_deadline(service: &Service) -> Deadline<'_> {
    Deadline::new(Instant::now() + LONG_TIMEOUT, &service.is_abandoned)
}

fn undiagnosed(snapshot: &dyn Snapshot) -> RoaringBitmap {
    snapshot.undiagnosed().map(|undiagnosed| undiagnosed.jobs.clone()).unwrap_or_default()
}

/// The jobs that pass each of the query's filters on verdicts.
fn holders_of_verdicts(service: &Service, snapshot: &dyn Snapshot, query: &Query) -> Result<Vec<RoaringBitmap>> {
    let is_on_verdicts = |leaf: &&Expr| matches!(leaf, Expr::Filter(filter) if filter.verdicts().next().is_some());
    // A set that was cut short would pass for a change, or hide one.
    let deadline = long_deadline(service);
    let holders = |leaf| Ok(matching(snapshot, leaf, snapshot.roster()?.all(), Timestamp::now(), deadline)?.jobs);
    query.filter.leaves().into_iter().filter(is_on_verdicts).map(holders).collect()
}

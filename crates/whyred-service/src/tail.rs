//! Follows a query: gives the jobs that come to match it, and the new matching lines of those that did.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use whyred_model::Source;
use whyred_query::Query;
use whyred_store::{
    ChangeFeed, Deadline, Hit, JobNo, JobQuery, JobRow, Order, Search, Snapshot, StoreError, hits_after, matching,
};

use crate::error::Result;
use crate::search::MAX_MATCHES;
use crate::verdict_watch::VerdictWatch;
use crate::{SearchRequest, Service, ServiceError};

const DEFAULT_MATCHES: usize = 100;
const LONG_TIMEOUT: Duration = Duration::from_hours(1);

/// A request to follow a query as new jobs and lines arrive.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TailRequest {
    /// The query, as for a search but without stages.
    #[serde(alias = "query")]
    pub q: String,
    /// Start with this many of the jobs that match already.
    pub limit: usize,
    /// Lines of the log to add before and after each match.
    #[param(maximum = 1000)]
    pub context: u64,
    /// Lines to add before each match, in place of `context`.
    #[param(maximum = 1000)]
    pub before: Option<u64>,
    /// Lines to add after each match, in place of `context`.
    #[param(maximum = 1000)]
    pub after: Option<u64>,
    /// The most lines of a job in one event. The default is 100.
    pub max_matches: Option<usize>,
    /// Never try the query again as literal text.
    pub strict: bool,
    /// Read the query as literal text, with no syntax.
    pub literal: bool,
}

/// The progress of one client that follows a query.
pub struct Tail {
    query: Query,
    context: [u64; 2],
    max_matches: usize,
    changes: ChangeFeed,
    /// The jobs that match, each with the number of its log lines that need no further search.
    known: HashMap<JobNo, u64>,
    /// The jobs that the next poll looks at even if they do not change. They had no diagnosis yet, or time ran out,
    /// or they have more new matches than one hit took.
    postponed: RoaringBitmap,
    /// The most jobs that a poll looks at. It shrinks while polls run out of time.
    jobs_per_poll: usize,
    verdicts: VerdictWatch,
}

impl Tail {
    /// Starts following a query. Also returns the hits to start with, the oldest first.
    pub fn start(service: &Service, request: TailRequest) -> Result<(Self, Vec<Hit>)> {
        let TailRequest { q, limit, context, before, after, max_matches, strict, literal } = request;
        let search = SearchRequest {
            q,
            limit: Some(limit),
            context,
            before,
            after,
            max_matches,
            strict,
            literal,
            ..SearchRequest::default()
        };
        let snapshot = service.snapshot_for_text(&search.q)?;
        let (reply, jobs) = service.search_in(&snapshot, &search)?;
        let Query { filter, stages } = reply.query.typed().clone();
        if stages != Default::default() {
            return Err(ServiceError::Invalid(
                "a query with a stage cannot be followed; leave out what comes after `|`".to_owned(),
            ));
        }
        let query = Query { filter: service.expand_saved(&filter)?, stages };
        let tail = Self {
            verdicts: VerdictWatch::start(&snapshot, &query.filter, long_deadline(service))?,
            query,
            context: search.lines_around()?,
            max_matches: max_matches.unwrap_or(DEFAULT_MATCHES).clamp(1, MAX_MATCHES),
            changes: ChangeFeed::starting_at(&snapshot)?,
            postponed: undiagnosed(&snapshot),
            jobs_per_poll: usize::MAX,
            known: snapshot.rows(&snapshot.list(&jobs)?)?.iter().map(|row| (row.no, row.log_lines)).collect(),
        };
        Ok((tail, reply.hits.into_iter().rev().collect()))
    }

    /// Returns the hits that are new since the last call. A call that fails changes nothing, so it can be repeated.
    pub fn poll(&mut self, service: &Service) -> Result<Vec<Hit>> {
        if self.postponed.is_empty() && self.changes.is_at(&service.snapshot()?) {
            return Ok(Vec::new());
        }
        let snapshot = &service.snapshot_for(&self.query)?;
        // The wait for diagnoses must not use up the time for searching, or a backlog would keep every poll from it.
        let service = &service.with_new_deadline();
        let (changed, changes) = self.changes.advance(snapshot, JobQuery::ALL)?;
        let changed = changed | &self.postponed;
        let (verdicts, with_new_verdict) = self.verdicts.updated(snapshot, &changed, long_deadline(service))?;
        let mut due = snapshot.rows(&(changed | with_new_verdict))?.sorted(Order::OldestFirst);
        let mut postponed = undiagnosed(snapshot);
        postponed.extend(due.drain(self.jobs_per_poll.min(due.len())..).map(|row| row.no));

        // A job that is too slow to search by itself gets the time that it takes, or the tail would never get past it.
        let now = Timestamp::now();
        let deadline = if self.jobs_per_poll == 1 { long_deadline(service) } else { service.deadline() };
        let numbers: RoaringBitmap = due.iter().map(|row| row.no).collect();
        let found = matching(snapshot, &self.query.filter, JobQuery::among(&numbers), now, deadline)?;
        let matching_rows = due.into_iter().filter(|row| found.jobs.contains(row.no));
        let jobs: Vec<(JobRow, u64)> =
            matching_rows.map(|row| (row, self.known.get(&row.no).copied().unwrap_or(0))).collect();
        let mut search = Search::new(&self.query, now, deadline, service.limits.pipeline);
        search.max_matches = self.max_matches;
        search.context = self.context;
        let hits = hits_after(snapshot, &search, &jobs)?;

        let is_out_of_time = found.partial || hits.iter().any(|(_, error)| *error == Some(StoreError::OutOfTime));
        self.jobs_per_poll =
            if is_out_of_time { (numbers.len() as usize / 2).max(1) } else { self.jobs_per_poll.saturating_mul(2) };
        for job in numbers - &found.jobs - &found.unsearched {
            self.known.remove(&job);
        }
        if found.partial {
            postponed |= found.unsearched;
        }
        let mut news = Vec::new();
        for ((mut hit, error), (row, lines_done)) in hits.into_iter().zip(jobs) {
            // Retrying does not mend a damaged log, so such a job is reported without its lines.
            if error.is_some_and(|error| !matches!(error, StoreError::Damaged(_))) {
                postponed.insert(row.no);
                continue;
            }
            let last_shown =
                hit.matches.iter().filter(|found| found.source == Source::Log).map(|found| found.line).max();
            // The last line may be unfinished, and come to match later.
            let mut lines_done = lines_done.max(row.log_lines.saturating_sub(1)).max(last_shown.unwrap_or(0));
            if let Some(line) = last_shown.filter(|_| hit.more_matches) {
                postponed.insert(row.no);
                lines_done = line;
            }
            let is_new = self.known.insert(row.no, lines_done).is_none();
            hit.matches.retain(|found| is_new || found.source == Source::Log);
            if is_new || !hit.matches.is_empty() {
                news.push(hit);
            }
        }
        self.changes = changes;
        self.postponed = postponed;
        self.verdicts = verdicts;
        Ok(news)
    }
}

/// Returns a deadline for work that a tail cannot do in parts. The deadline still passes when the client leaves.
fn long_deadline(service: &Service) -> Deadline<'_> {
    Deadline::new(Instant::now() + LONG_TIMEOUT, &service.is_abandoned)
}

fn undiagnosed(snapshot: &Snapshot<'_>) -> RoaringBitmap {
    snapshot.undiagnosed().map(|undiagnosed| undiagnosed.jobs.clone()).unwrap_or_default()
}

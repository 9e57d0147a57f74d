//! Searching: reads the query, falls back to literal text, and pages.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_query::{Expr, Field, Parsed, Pattern, Query, Stages, Term, without_gh_columns};
use whyred_store::{Deadline, Found, Group, Hit, Position, Search, Snapshot};

use crate::diagnoser::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::{Service, hints, saved};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 10_000;
const DEFAULT_MATCHES: usize = 10;
pub(crate) const MAX_MATCHES: usize = 10_000;
const MAX_CONTEXT: u64 = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct SearchRequest {
    /// The query. An empty one matches every job.
    #[serde(alias = "query")]
    pub q: String,
    /// Jobs per page: 20 unless the query has a limit, and 10,000 at most.
    pub limit: Option<usize>,
    /// Lines of the log to add before and after each match.
    #[param(maximum = 1000)]
    #[schema(maximum = 1000)]
    pub context: u64,
    /// Matching lines per job: 10 unless given.
    pub max_matches: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Never try the query again as literal text.
    pub strict: bool,
    /// Read the query as literal text, with no syntax.
    pub literal: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SearchReply {
    /// The query as it was read.
    pub query: String,
    /// It was read as literal text, on request or because only that found something.
    pub literal: bool,
    /// Matching jobs, on all pages.
    pub total: u64,
    /// Not all jobs were searched: time ran out, or some cannot be read or have no diagnosis yet. A warning says which.
    pub partial: bool,
    /// The cursor of the next page.
    pub next: Option<String>,
    pub took_ms: f64,
    /// What was read otherwise than it may have been meant, what nearly matched, and which sources are behind.
    pub warnings: Vec<String>,
    pub hits: Vec<Hit>,
    /// After `count by`, `rate by` or `timeline`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
}

impl SearchReply {
    pub(crate) fn stages(&self) -> Stages {
        whyred_query::parse_accepted(&self.query).map(|parsed| parsed.query.stages).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Reading {
    Syntax,
    Literal,
    /// Literal, less two leading columns that may be `gh`'s.
    GhRow,
}

/// Later pages keep the first one's reading and its idea of now.
#[derive(Serialize, Deserialize)]
struct Cursor(Reading, Timestamp, Position);

struct Attempt {
    reading: Reading,
    parsed: Parsed,
    found: Found,
}

struct Searcher<'a> {
    service: &'a Service,
    snapshot: &'a dyn Snapshot,
    request: &'a SearchRequest,
    cursor: Option<Cursor>,
    now: Timestamp,
    deadline: Deadline<'a>,
}

impl Service {
    pub fn search(&self, request: &SearchRequest) -> Result<SearchReply> {
        let service = self.with_clock_running();
        service.search_in(&*service.snapshot_for_text(&request.q)?, request).map(|(reply, _)| reply)
    }

    pub(crate) fn snapshot_for_text(&self, query: &str) -> Result<Box<dyn Snapshot + '_>> {
        self.check_time_left()?;
        // Parsing compiles regexes, which can take longer than the search.
        let snapshot = self.snapshot()?;
        if snapshot.stale(1)?.is_empty() {
            return Ok(snapshot);
        }
        let expanded = self
            .parse(query)
            .ok()
            .and_then(|Parsed { query, .. }| Some(Query { filter: saved::expand(&query.filter, self).ok()?, ..query }));
        // A query that does not parse can only be searched as text.
        Ok(self.suited_to(&expanded.unwrap_or_else(|| Query::literal("")), snapshot)?)
    }

    /// One that gives no hits.
    pub(crate) fn bare_search<'a>(&'a self, query: &'a Query) -> Search<'a> {
        Search::new(query, Timestamp::now(), self.deadline(), self.limits.max_groups)
    }

    /// Also gives all matching jobs.
    pub(crate) fn search_in(
        &self,
        snapshot: &dyn Snapshot,
        request: &SearchRequest,
    ) -> Result<(SearchReply, RoaringBitmap)> {
        let started = self.started_at();
        self.check_length(&request.q)?;
        if request.context > MAX_CONTEXT {
            return Err(ServiceError::Invalid(format!(
                "context can be at most {MAX_CONTEXT} lines; read the log for more"
            )));
        }
        let cursor = request.cursor.as_deref().filter(|cursor| !cursor.is_empty()).map(Cursor::decode).transpose()?;
        let now = cursor.as_ref().map_or_else(Timestamp::now, |cursor| cursor.1);
        let deadline = self.deadline();
        let Attempt { reading, parsed, found } =
            Searcher { service: self, snapshot, request, cursor, now, deadline }.best_attempt()?;

        let filter = saved::expand(&parsed.query.filter, self)?;
        let mut warnings = [parsed.warnings, found.warnings].concat();
        if found.is_out_of_time {
            warnings.push(
                "the search ran out of time (search.timeout), so only the newest jobs were searched; add a filter or more text"
                    .to_owned(),
            );
        } else if found.total == 0 && self.inlet.safeguards().secrets.masked(&request.q) != request.q {
            warnings.push(
                "this holds a secret, and those are masked in the logs; search for the text around it".to_owned(),
            );
        } else if found.total == 0 && undiagnosed_warning(snapshot).is_none() {
            warnings.extend(hints::near_misses(snapshot, &filter, now, deadline)?);
        }
        if reading == Reading::Syntax && found.total > 0 && !request.strict {
            warnings.extend(hints::negated_paste(snapshot, &request.q, &parsed.query.filter, now, deadline)?);
        }
        warnings.extend(self.source_warnings(&filter)?);
        let reply = SearchReply {
            query: parsed.query.to_string(),
            literal: reading != Reading::Syntax,
            total: found.total,
            partial: found.partial,
            next: found.next.map(|position| Cursor(reading, now, position).encode()),
            took_ms: started.elapsed().as_micros() as f64 / 1000.0,
            warnings,
            hits: found.hits,
            groups: found.groups,
        };
        Ok((reply, found.jobs))
    }
}

/// `npm run test:unit` reads as words and a filter, which other jobs than those that printed it can satisfy.
pub(crate) fn may_run_a_script(query: &Query) -> bool {
    matches!(query.filter.conjuncts(), [Expr::Text(Term { pattern: Pattern::Phrase(_), .. }), Expr::Filter(filter), ..]
        if *filter.field() == Field::Test)
}

/// Whether it picks jobs by saved queries and has no text of its own. It must then give what they give when they are run.
fn only_names_saved_queries(query: &Query) -> bool {
    let leaves = query.filter.leaves();
    leaves.iter().any(|leaf| matches!(leaf, Expr::Saved(_))) && !leaves.iter().any(|leaf| matches!(leaf, Expr::Text(_)))
}

impl Searcher<'_> {
    fn best_attempt(&self) -> Result<Attempt> {
        let asked_for = if self.request.literal { Reading::Literal } else { Reading::Syntax };
        let first = self.attempt(self.cursor.as_ref().map_or(asked_for, |cursor| cursor.0));
        let excuse = match &first {
            _ if self.request.strict || self.cursor.is_some() => return first,
            Ok(attempt) if attempt.found.is_out_of_time => return first,
            Ok(attempt) if only_names_saved_queries(&attempt.parsed.query) => return first,
            Ok(attempt) if attempt.found.total == 0 => "found nothing",
            Ok(attempt) if may_run_a_script(&attempt.parsed.query) => "has a `test:` filter, but logs hold it as typed",
            Ok(_) => return first,
            Err(ServiceError::Store(_)) => return first,
            Err(_) => "is not valid",
        };
        // Where a phrase found nothing, the same words with their exact white space cannot either.
        let phrase = Expr::text(Pattern::phrase(&self.request.q));
        let is_futile =
            self.request.literal || first.as_ref().is_ok_and(|attempt| attempt.parsed.query.filter == phrase);
        let retries = [(Reading::Literal, !is_futile), (Reading::GhRow, without_gh_columns(&self.request.q).is_some())];
        for (reading, _) in retries.into_iter().filter(|(_, is_worthwhile)| *is_worthwhile) {
            let mut retry = match self.attempt(reading) {
                Err(ServiceError::Invalid(_)) => continue,
                retry => retry?,
            };
            // The text may be in the jobs that there was no time for, so "nothing found" would be no answer.
            if retry.found.is_out_of_time && retry.found.total == 0 {
                return first.map(|mut attempt| {
                    (attempt.found.partial, attempt.found.is_out_of_time) = (true, true);
                    attempt
                });
            }
            if retry.found.total > 0 && !retry.parsed.query.filter.leaves().is_empty() {
                retry.parsed.warnings.push(format!("as a query this {excuse}, so it was searched as literal text"));
                return Ok(retry);
            }
        }
        first
    }

    fn attempt(&self, reading: Reading) -> Result<Attempt> {
        let text = self.request.q.as_str();
        let parsed = match reading {
            Reading::Syntax => self.service.parse(text)?,
            Reading::Literal => Parsed::literal(text),
            Reading::GhRow => Parsed::literal(without_gh_columns(text).unwrap_or(text)),
        };
        let query =
            Query { filter: saved::expand(&parsed.query.filter, self.service)?, stages: parsed.query.stages.clone() };
        self.service.check_terms(&parsed)?;
        let mut search = Search::new(&query, self.now, self.deadline, self.service.limits.max_groups);
        search.limit = self.request.limit.or(query.stages.limit).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        search.after = self.cursor.as_ref().map(|cursor| &cursor.2);
        search.max_matches = self.request.max_matches.unwrap_or(DEFAULT_MATCHES).min(MAX_MATCHES);
        search.context = self.request.context;
        let pasted_lines = self.pasted_lines(&parsed)?;
        search.pasted_lines = &pasted_lines;
        let found = whyred_store::search(self.snapshot, &search)?;
        self.service.check_groups(&found).map(|()| Attempt { reading, parsed, found })
    }

    /// A saved paste shows the same lines under its name as when it is run.
    fn pasted_lines(&self, parsed: &Parsed) -> Result<Vec<Term>> {
        if let Expr::Saved(name) = &parsed.query.filter {
            return Ok(whyred_query::parse_accepted(&self.service.saved_query(name)?.query)?.pasted_lines);
        }
        Ok(parsed.pasted_lines.clone())
    }
}

impl Cursor {
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("a cursor is plain data"))
    }

    fn decode(text: &str) -> Result<Self> {
        let cursor = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        cursor.ok_or_else(|| ServiceError::Invalid("cursor: pass the `next` of the page before, unchanged".to_owned()))
    }
}

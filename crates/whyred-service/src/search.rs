//! Runs a search: parses the query, falls back to literal text, and pages through the hits.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::advice;
use whyred_query::{Expr, Field, Parsed, Pattern, Query, RowKind, Term, misspelt_stage, without_gh_columns};
use whyred_store::{Deadline, Found, Group, Hit, JobSet, PageEnd, ResultRow, Search, Snapshot, Total};

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::reply_query::ReplyQuery;
use crate::{Service, hints, syntax_hints};

const DEFAULT_LIMIT: usize = 20;
pub(crate) const MAX_LIMIT: usize = 10_000;
const DEFAULT_MATCHES: usize = 10;
pub(crate) const MAX_MATCHES: usize = 10_000;
const MAX_CONTEXT: u64 = 1000;

/// A search for jobs and their matching lines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SearchRequest {
    /// The query. An empty one matches every job.
    #[serde(alias = "query")]
    pub q: String,
    /// Jobs, lines, steps or tests per page: 20 unless the query has a limit, and 10,000 at most.
    pub limit: Option<usize>,
    /// Lines of the log to add before and after each match.
    #[param(maximum = 1000)]
    #[schema(maximum = 1000)]
    pub context: u64,
    /// Lines to add before each match, in place of `context`.
    #[param(maximum = 1000)]
    #[schema(maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<u64>,
    /// Lines to add after each match, in place of `context`.
    #[param(maximum = 1000)]
    #[schema(maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// The most matching lines per job. The default is 10.
    pub max_matches: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Never try the query again as literal text.
    pub strict: bool,
    /// Read the query as literal text, with no syntax.
    pub literal: bool,
    /// False to stop once the page is full, without counting all matching jobs. The default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<bool>,
    /// Once the page is full, count for at most this many milliseconds. If that is too short, `total` is a lower bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_within_ms: Option<usize>,
}

/// One page of a search's results.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SearchReply {
    /// The query as it was read.
    #[schema(value_type = String)]
    pub query: ReplyQuery,
    /// True if the query was read as literal text, on request or because only that found something.
    pub literal: bool,
    /// The number of matching jobs on all pages.
    pub total: u64,
    /// False if more jobs than `total` may match, because counting was stopped or the reply is `partial`.
    #[serde(default)]
    pub total_exact: bool,
    /// Not all jobs were searched: time ran out, or some cannot be read or have no diagnosis yet. A warning says which.
    pub partial: bool,
    /// The cursor of the next page.
    pub next: Option<String>,
    pub took_ms: f64,
    /// Notes on how the query was read, on what nearly matched, and on sources that are behind.
    pub warnings: Vec<String>,
    /// A page of jobs. With groups or a count, it is only filled if those count jobs by their fields and by time.
    pub hits: Vec<Hit>,
    /// The groups of `count by`, `rate by`, `timeline`, `patterns` or `stats`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
    /// A page of the result of `lines`, `steps` or `tests`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<ResultRow>>,
    /// The number of rows, after a final `| count`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl SearchRequest {
    /// The `total_within_ms` for a person, who notices a longer wait.
    pub const BRIEF_COUNT_MS: usize = 200;

    /// Returns how many lines to add before and after each match.
    pub(crate) fn lines_around(&self) -> Result<[u64; 2]> {
        let lines = [self.before, self.after].map(|own| own.unwrap_or(self.context));
        if lines.into_iter().chain([self.context]).any(|lines| lines > MAX_CONTEXT) {
            return Err(ServiceError::Invalid(format!(
                "context can be at most {MAX_CONTEXT} lines; read the log for more"
            )));
        }
        Ok(lines)
    }
}

impl SearchReply {
    /// Returns true if the search stopped counting once its page was full, and met nothing else that keeps it from an
    /// exact total.
    pub fn is_uncounted(&self) -> bool {
        !self.total_exact && !self.partial
    }

    /// Returns a request that counts all jobs which match the query as it was read, and gives no hits.
    pub fn request_for_total(&self) -> SearchRequest {
        SearchRequest {
            q: self.query.typed().filter.to_string(),
            limit: Some(0),
            strict: true,
            ..SearchRequest::default()
        }
    }

    /// Returns false if no job matches, or if the stages leave nothing of those that do.
    pub fn has_results(&self) -> bool {
        let stages = &self.query.typed().stages;
        let is_empty = match (stages.result(), &self.groups) {
            // A limit of 0 asks only for the total.
            _ if stages.job_order().is_some() => false,
            (RowKind::Count, _) => self.count == Some(0),
            (_, Some(groups)) => groups.iter().all(|group| group.count == 0),
            _ => self.next.is_none() && self.hits.is_empty() && self.rows.as_ref().is_none_or(Vec::is_empty),
        };
        self.total > 0 && !is_empty
    }
}

/// A way to interpret the text of a query.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Reading {
    Syntax,
    Literal,
    /// Literal text without its first two columns, which `gh run view --log` puts before each line.
    GhRow,
}

/// The position of the next page. It keeps the first page's reading and its time, so that relative ages do not shift.
#[derive(Serialize, Deserialize)]
struct Cursor(Reading, Timestamp, PageEnd);

/// The result of searching with one reading of the query.
struct Attempt {
    reading: Reading,
    parsed: Parsed,
    found: Found,
}

/// Tries the readings of one request against one snapshot.
struct Searcher<'a> {
    service: &'a Service,
    snapshot: &'a Snapshot<'a>,
    request: &'a SearchRequest,
    cursor: Option<Cursor>,
    now: Timestamp,
    deadline: Deadline<'a>,
}

impl Service {
    /// Runs a search. If the query is invalid or finds nothing, it is tried again as literal text unless it is
    /// `strict`.
    pub fn search(&self, request: &SearchRequest) -> Result<SearchReply> {
        let service = self.with_clock_running();
        service.search_in(&service.snapshot_for_text(&request.q)?, request).map(|(reply, _)| reply)
    }

    /// Returns a snapshot for an unparsed query. It waits for diagnoses only if the query needs them.
    pub fn snapshot_for_text(&self, query: &str) -> Result<Snapshot<'_>> {
        self.check_time_left()?;
        // Parsing compiles regexes, which can take longer than the search.
        let snapshot = self.snapshot()?;
        if !snapshot.among_reachable(Snapshot::has_stale)? {
            return Ok(snapshot);
        }
        let expanded = self.parse(query).and_then(|parsed| self.expand_query(&parsed.query)).ok();
        // A query that does not parse can only be searched as text.
        Ok(self.diagnosed_if_needed(&expanded.unwrap_or_else(|| Query::literal("")), snapshot)?)
    }

    /// Counts the jobs that match a query whose saved queries are expanded.
    pub fn count_matches(&self, query: &Query) -> Result<u64> {
        Ok(whyred_store::count(&self.snapshot_for(query)?, &query.filter, Timestamp::now(), self.deadline())?)
    }

    /// Builds a search that counts jobs and returns no hits.
    pub fn search_without_hits<'a>(&'a self, query: &'a Query) -> Search<'a> {
        Search::new(query, Timestamp::now(), self.deadline(), self.limits.pipeline)
    }

    /// Runs a search in the given snapshot. Also returns all matching jobs, not only those on the page.
    pub fn search_in(&self, snapshot: &Snapshot<'_>, request: &SearchRequest) -> Result<(SearchReply, JobSet)> {
        let started = self.started_at();
        self.check_length(&request.q)?;
        request.lines_around()?;
        let cursor = request.cursor.as_deref().filter(|cursor| !cursor.is_empty()).map(Cursor::decode).transpose()?;
        // A search that wants no total does not look at the jobs of its earlier pages.
        let skips_jobs = cursor.is_some() && request.total == Some(false);
        let now = cursor.as_ref().map_or_else(Timestamp::now, |cursor| cursor.1);
        let deadline = self.deadline();
        let Attempt { reading, parsed, found } =
            Searcher { service: self, snapshot, request, cursor, now, deadline }.best_attempt()?;

        let filter = self.expand_saved(&parsed.query.filter)?;
        let mut warnings = [parsed.warnings, found.warnings].concat();
        if found.is_out_of_time {
            warnings.push(
                "the search ran out of time (search.timeout), so only the newest jobs were searched; add a filter or more text"
                    .to_owned(),
            );
        } else if found.total == 0 && self.ingester.safeguards().secrets.masked(&request.q) != request.q {
            warnings.push(
                "this holds a secret, and those are masked in the logs; search for the text around it".to_owned(),
            );
        } else if found.total == 0 && undiagnosed_warning(snapshot).is_none() && !skips_jobs {
            if let Some(error) =
                misspelt_stage(&request.q, self.limits.query).filter(|_| !request.literal && !found.partial)
            {
                return Err(error.into());
            }
            warnings.extend(hints::near_misses(snapshot, &request.q, &filter, now, deadline)?);
        }
        if reading == Reading::Syntax && found.total > 0 && !skips_jobs {
            warnings.extend(syntax_hints::beside_results(snapshot, &filter, now, deadline)?);
        }
        if reading == Reading::Syntax && found.total > 0 && !request.strict && !skips_jobs {
            warnings.extend(hints::negated_paste(snapshot, &request.q, &parsed.query.filter, now, deadline)?);
        }
        warnings.extend(self.source_warnings(&filter)?);
        let reply = SearchReply {
            query: ReplyQuery::new(parsed.query),
            literal: reading != Reading::Syntax,
            total: found.total,
            total_exact: !(found.stopped_early || found.partial || skips_jobs),
            partial: found.partial,
            next: found.next.map(|position| Cursor(reading, now, position).encode()),
            took_ms: started.elapsed().as_micros() as f64 / 1000.0,
            warnings,
            hits: found.hits,
            groups: found.groups,
            rows: found.rows,
            count: found.count,
        };
        Ok((reply, found.jobs))
    }
}

/// Returns true if the query may be a command such as `npm run test:unit`, which parses as words and a `test:` filter.
pub(crate) fn may_run_a_script(query: &Query) -> bool {
    matches!(query.filter.conjuncts(), [Expr::Text(Term { pattern: Pattern::Phrase(_), .. }), Expr::Filter(filter), ..]
        if *filter.field() == Field::Test)
}

/// Returns true if the query uses saved queries and has no text of its own. Such a query is never retried as literal
/// text, so that it finds the same jobs as the saved queries do.
fn only_names_saved_queries(query: &Query) -> bool {
    let leaves = query.filter.leaves();
    leaves.iter().any(|leaf| matches!(leaf, Expr::Saved(_))) && !leaves.iter().any(|leaf| matches!(leaf, Expr::Text(_)))
}

impl Searcher<'_> {
    /// Searches with the requested reading, and falls back to a literal reading if that one gives a better answer.
    fn best_attempt(&self) -> Result<Attempt> {
        let asked_for = if self.request.literal { Reading::Literal } else { Reading::Syntax };
        let first = self.attempt(self.cursor.as_ref().map_or(asked_for, |cursor| cursor.0));
        let reason = match &first {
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
        let mut retries = Vec::new();
        if !is_futile {
            retries.push(Reading::Literal);
        }
        if without_gh_columns(&self.request.q).is_some() {
            retries.push(Reading::GhRow);
        }
        for reading in retries {
            let mut retry = match self.attempt(reading) {
                Err(ServiceError::Invalid(_)) => continue,
                retry => retry?,
            };
            // The text may be in the jobs that there was no time for, so "nothing found" would be no answer.
            if retry.found.is_out_of_time && retry.found.total == 0 {
                return first.map(|mut attempt| {
                    attempt.found.partial = true;
                    attempt.found.is_out_of_time = true;
                    attempt
                });
            }
            if retry.found.total > 0 && !retry.parsed.query.filter.leaves().is_empty() {
                retry.parsed.warnings.push(format!("as a query this {reason}, so it was searched as literal text"));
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
        let query = self.service.expand_query(&parsed.query)?;
        self.service.check_terms(&parsed)?;
        let mut search = Search::new(&query, self.now, self.deadline, self.service.limits.pipeline);
        search.limit = self.request.limit.or(query.stages.limit()).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        search.after = self.cursor.as_ref().map(|cursor| &cursor.2);
        search.max_matches = self.request.max_matches.unwrap_or(DEFAULT_MATCHES).min(MAX_MATCHES);
        search.context = self.request.lines_around()?;
        search.total = match (self.request.total, self.request.total_within_ms) {
            (Some(false), _) => Total::Unwanted,
            (_, Some(time)) => Total::Within(Duration::from_millis(time as u64)),
            (_, None) => Total::Exact,
        };
        let known = self.service.known_filter_for(&query)?;
        search.known = known.as_ref();
        let pasted_lines = self.pasted_lines(&parsed)?;
        search.pasted_lines = &pasted_lines;
        let found = whyred_store::search(self.snapshot, &search)?;
        Ok(Attempt { reading, parsed, found })
    }

    /// Returns the lines of a multi-line paste. For `saved:NAME` they come from the saved query, so that both show the
    /// same matches.
    fn pasted_lines(&self, parsed: &Parsed) -> Result<Vec<Term>> {
        if let Expr::Saved(name) = &parsed.query.filter {
            return Ok(whyred_query::parse_stored(&self.service.saved_query(name)?.query)?.pasted_lines);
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
        cursor.ok_or_else(|| ServiceError::Invalid(advice::PASS_CURSOR.to_string()))
    }
}

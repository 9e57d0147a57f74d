//! Groups failed jobs by signature, and ranks the signatures by the number of runs that they hit.

use std::cmp::Reverse;

use jiff::Timestamp;
use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::{Class, ExcerptLine, JobId, JobSummary, Signature};
use whyred_query::{Expr, Field};
use whyred_store::{JobQuery, JobRow, JobRows, JobSet, Order, Snapshot, count_runs, with_history};
use whyred_triage::Verdict;

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::fields::ValueCount;
use crate::reply_query::ReplyQuery;
use crate::signatures::Successors;
use crate::{SearchRequest, Service};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 10_000;
const MAX_JOBS_LISTED: usize = 100;
const MAX_VALUES_LISTED: usize = 20;

/// A request for the most widespread failures.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FailuresRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    pub q: String,
    /// The most failures to list: 20 unless the query has a limit, and 10,000 at most.
    pub limit: Option<usize>,
}

/// The most widespread failures among the jobs that match a query.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FailuresReply {
    /// The query as it was read.
    #[schema(value_type = String)]
    pub query: ReplyQuery,
    /// The number of distinct signatures, including those that are not listed.
    pub total: u64,
    /// Not all jobs were counted. A warning says why.
    pub partial: bool,
    pub warnings: Vec<String>,
    /// The failures, starting with the one that hit the most runs.
    pub failures: Vec<RankedFailure>,
}

/// A failure, which stands for all jobs with one signature.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RankedFailure {
    pub signature: Signature,
    pub title: String,
    pub class: Class,
    /// True if no clear error was found, so that the jobs may share no more than an exit code.
    pub generic: bool,
    /// The number of runs with this failure.
    pub runs: u64,
    /// The number of jobs with this failure.
    pub count: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_seen: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    /// The commonest repositories and matrix values of its jobs.
    pub repos: Vec<ValueCount>,
    pub matrix: Vec<ValueCount>,
    /// The newest of its jobs, which gives the title and the verdict.
    pub latest: JobId,
    pub verdict: Verdict,
}

/// One failure, with its excerpt and its jobs.
#[derive(Debug, Serialize, ToSchema)]
pub struct FailureDetail {
    #[serde(flatten)]
    pub failure: RankedFailure,
    /// The excerpt of the newest job.
    pub excerpt: Vec<ExcerptLine>,
    /// The newest 100 jobs with this failure.
    pub jobs: Vec<JobSummary>,
    /// The reasons why jobs may be missing.
    pub warnings: Vec<String>,
}

impl Service {
    /// Ranks the failures of the jobs that match a query.
    pub fn failures(&self, request: &FailuresRequest) -> Result<FailuresReply> {
        self.check_time_left()?;
        let service = self.with_clock_running();
        service.failures_in(&service.diagnosed_snapshot()?, request).map(|(reply, _)| reply)
    }

    /// Ranks the failures in a diagnosed snapshot. Also returns all jobs that match the query.
    pub fn failures_in(&self, snapshot: &Snapshot<'_>, request: &FailuresRequest) -> Result<(FailuresReply, JobSet)> {
        let search = SearchRequest { q: request.q.clone(), limit: Some(0), ..SearchRequest::default() };
        let (reply, matched) = self.search_in(snapshot, &search)?;
        let stages = &reply.query.typed().stages;
        if stages.aggregate.is_some() || stages.sort.is_some() {
            return Err(ServiceError::Invalid(
                "failures are always ranked by runs, so the only stage is `| limit`; search has the others".to_owned(),
            ));
        }
        let by_signature = snapshot.values(&Field::Signature.column(), &matched.query())?;
        let mut groups: Vec<RoaringBitmap> = by_signature.into_iter().map(|(_, jobs)| jobs).collect();
        let total = groups.len() as u64;
        let rows = snapshot.rows(&groups.iter().union())?;
        let rank =
            |jobs: &RoaringBitmap| (count_runs(rows.of(jobs)), jobs.len(), newest(&rows, jobs).map(|row| row.created));
        groups.sort_by_cached_key(|jobs| Reverse(rank(jobs)));
        groups.truncate(request.limit.or(stages.limit).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
        let mut warnings = reply.warnings;
        warnings.extend(self.outdated_rules_warning(snapshot)?);
        let failures = self.describe(snapshot, &groups, &mut warnings)?;
        Ok((FailuresReply { query: reply.query, total, partial: reply.partial, warnings, failures }, matched))
    }

    /// Returns the details of the failure that has this signature.
    pub fn failure(&self, signature: &str) -> Result<FailureDetail> {
        let snapshot = &self.diagnosed_snapshot()?;
        let mut warnings = self.source_warnings(&Expr::and([]))?;
        let jobs = self.jobs_of_failure(snapshot, signature, &mut warnings)?;
        let listed = snapshot.first(&JobQuery::among(&jobs), Order::NewestFirst, MAX_JOBS_LISTED)?;
        snapshot.preload(&listed.iter().map(|row| row.no).collect())?;
        let newest = listed.iter().map(|row| snapshot.job(row.no));
        let newest = newest.collect::<whyred_store::Result<Vec<_>>>()?;
        let diagnosis = newest.first().and_then(|job| job.diagnosis.as_ref());
        let missing = || {
            crate::ids::missing(
                snapshot,
                format!("no job has the signature `{signature}`; the list of failures has those that there are"),
            )
        };
        warnings.extend(undiagnosed_warning(snapshot));
        Ok(FailureDetail {
            excerpt: diagnosis.ok_or_else(missing)?.excerpt.clone(),
            failure: self.describe(snapshot, &[jobs], &mut warnings)?.pop().ok_or_else(missing)?,
            jobs: newest.iter().map(|job| job.summary.clone()).collect(),
            warnings,
        })
    }

    /// Returns the jobs that have this signature. If new rules have replaced it, returns the jobs of its largest
    /// successor.
    fn jobs_of_failure(
        &self,
        snapshot: &Snapshot<'_>,
        text: &str,
        warnings: &mut Vec<String>,
    ) -> Result<RoaringBitmap> {
        let Ok(signature) = text.parse::<Signature>() else { return Ok(RoaringBitmap::new()) };
        let successors = Successors::load(self, snapshot, &[signature].into())?;
        let mut parts = Vec::new();
        for part in [signature].into_iter().chain(successors.of(signature)) {
            let jobs = snapshot.find(&JobQuery::is(Field::Signature.column(), part))?;
            if !jobs.is_empty() {
                parts.push((part, jobs));
            }
        }
        if parts.len() > 1 {
            let count = parts.len();
            warnings.push(format!(
                "the rules have split this failure into {count}; search for signature:{signature} to see all"
            ));
        }
        parts.sort_by_key(|(part, jobs)| (*part != signature, Reverse(jobs.len())));
        Ok(parts.into_iter().next().map(|(_, jobs)| jobs).unwrap_or_default())
    }

    /// Summarises each group of jobs as a failure. The jobs of a group must share a signature.
    fn describe(
        &self,
        snapshot: &Snapshot<'_>,
        groups: &[RoaringBitmap],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<RankedFailure>> {
        let all_jobs = groups.iter().union();
        let rows = snapshot.rows(&all_jobs)?;
        let repos = snapshot.values_among(&Field::Repo, &all_jobs)?;
        let matrix_values = snapshot.values_among(&Field::Matrix, &all_jobs)?;
        let latest: Vec<&JobRow> = groups.iter().filter_map(|jobs| newest(&rows, jobs)).collect();
        let issues = self.known_issues(snapshot, &latest.iter().map(|row| row.no).collect(), warnings)?;
        snapshot.preload(&latest.iter().map(|row| row.no).collect())?;
        let latest_jobs = latest.iter().map(|row| snapshot.job(row.no)).collect::<whyred_store::Result<Vec<_>>>()?;
        let verdicts: Vec<Option<Verdict>> =
            with_history(snapshot, |history| latest_jobs.iter().map(|job| history.verdict(job, &issues)).collect())?;
        let mut failures = Vec::new();
        for ((jobs, job), verdict) in groups.iter().zip(latest_jobs).zip(verdicts) {
            let Some(diagnosis) = &job.diagnosis else { continue };
            let Some(signature) = diagnosis.signature else { continue };
            failures.push(RankedFailure {
                signature,
                title: diagnosis.title.clone(),
                class: diagnosis.class,
                generic: diagnosis.generic,
                runs: count_runs(rows.of(jobs)),
                count: jobs.len(),
                first_seen: rows.of(jobs).min_by_key(|row| row.created).and_then(JobRow::created_at),
                last_seen: newest(&rows, jobs).and_then(JobRow::created_at),
                repos: commonest(&repos, jobs),
                matrix: commonest(&matrix_values, jobs),
                latest: job.summary.id,
                verdict: verdict.unwrap_or_default(),
            });
        }
        Ok(failures)
    }
}

fn newest<'a>(rows: &'a JobRows, jobs: &'a RoaringBitmap) -> Option<&'a JobRow> {
    rows.of(jobs).min_by_key(|row| row.rank())
}

/// Returns the values of a column that most of these jobs have.
fn commonest(column: &[(String, RoaringBitmap)], jobs: &RoaringBitmap) -> Vec<ValueCount> {
    let present = column.iter().filter(|(_, having)| !having.is_disjoint(jobs));
    let mut values: Vec<ValueCount> = present
        .map(|(value, having)| ValueCount { value: value.clone(), count: having.intersection_len(jobs) })
        .collect();
    values.sort_by_key(|value| Reverse(value.count));
    values.truncate(MAX_VALUES_LISTED);
    values
}

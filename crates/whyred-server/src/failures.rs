//! Failures across runs: signatures, ranked by the runs that they hit.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::{Class, ExcerptLine, JobId, JobSummary, Signature};
use whyred_query::{Expr, Field};
use whyred_store::{JobRow, Roster, Snapshot};
use whyred_triage::Verdict;

use crate::browse::ValueCount;
use crate::diagnoser::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::signatures::Successors;
use crate::{SearchRequest, Service};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 10_000;
const MAX_JOBS_LISTED: usize = 100;
const MAX_VALUES_LISTED: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct FailuresRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    pub q: String,
    /// 20 unless the query has a limit, and 10,000 at most.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FailuresReply {
    /// The query as it was read.
    pub query: String,
    /// Signatures, listed or not.
    pub total: u64,
    /// Not all jobs were counted. A warning says why.
    pub partial: bool,
    pub warnings: Vec<String>,
    /// The one that hit the most runs first.
    pub failures: Vec<RankedFailure>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct RankedFailure {
    pub signature: Signature,
    pub title: String,
    pub class: Class,
    pub generic: bool,
    pub runs: u64,
    /// The jobs that have it.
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

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct FailureDetail {
    #[serde(flatten)]
    pub(crate) failure: RankedFailure,
    /// That of the newest job.
    pub(crate) excerpt: Vec<ExcerptLine>,
    /// The newest 100.
    pub(crate) jobs: Vec<JobSummary>,
    /// Why jobs may be missing, if any may.
    pub(crate) warnings: Vec<String>,
}

impl Service {
    pub fn failures(&self, request: &FailuresRequest) -> Result<FailuresReply> {
        self.check_time_left()?;
        let service = self.with_clock_running();
        service.failures_in(&*service.diagnosed_snapshot()?, request).map(|(reply, _)| reply)
    }

    /// Also gives all jobs that match the query.
    pub(crate) fn failures_in(
        &self,
        snapshot: &dyn Snapshot,
        request: &FailuresRequest,
    ) -> Result<(FailuresReply, RoaringBitmap)> {
        let search = SearchRequest { q: request.q.clone(), limit: Some(0), ..SearchRequest::default() };
        let (reply, matched) = self.search_in(snapshot, &search)?;
        let stages = whyred_query::parse_accepted(&reply.query)?.query.stages;
        if stages.aggregate.is_some() || stages.sort.is_some() {
            return Err(ServiceError::Invalid(
                "failures are always ranked by runs, so the only stage is `| limit`; search has the others".to_owned(),
            ));
        }
        let roster = snapshot.roster()?;
        let column = snapshot.column(&Field::Signature.column())?;
        let mut groups: Vec<RoaringBitmap> =
            column.iter().map(|(_, jobs)| jobs & &matched).filter(|jobs| !jobs.is_empty()).collect();
        let total = groups.len() as u64;
        let rank =
            |jobs: &RoaringBitmap| (runs(&roster, jobs), jobs.len(), newest(&roster, jobs).map(|row| row.created));
        groups.sort_by_cached_key(|jobs| Reverse(rank(jobs)));
        groups.truncate(request.limit.or(stages.limit).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
        let mut warnings = reply.warnings;
        warnings.extend(self.outdated(snapshot)?);
        let failures = self.describe(snapshot, &groups, &mut warnings)?;
        Ok((FailuresReply { query: reply.query, total, partial: reply.partial, warnings, failures }, matched))
    }

    pub(crate) fn failure(&self, signature: &str) -> Result<FailureDetail> {
        let snapshot = &*self.diagnosed_snapshot()?;
        let mut warnings = self.source_warnings(&Expr::and([]))?;
        let jobs = self.jobs_of_failure(snapshot, signature, &mut warnings)?;
        let roster = snapshot.roster()?;
        let listed = || roster.newest_of(&jobs).take(MAX_JOBS_LISTED).map(|row| row.no);
        snapshot.preload(&listed().collect())?;
        let newest = listed().map(|job| snapshot.job(job));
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

    /// The jobs that have this signature. If other rules have replaced it, the jobs of its largest successor.
    fn jobs_of_failure(
        &self,
        snapshot: &dyn Snapshot,
        text: &str,
        warnings: &mut Vec<String>,
    ) -> Result<RoaringBitmap> {
        let Ok(signature) = text.parse::<Signature>() else { return Ok(RoaringBitmap::new()) };
        let successors = Successors::load(self, snapshot, &[signature].into())?;
        let mut parts = Vec::new();
        for part in [signature].into_iter().chain(successors.of(signature)) {
            let jobs = crate::ids::holders(snapshot, &Field::Signature.column(), &part.to_string())?;
            parts.extend((!jobs.is_empty()).then_some((part, jobs)));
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

    /// Each group holds the jobs of one signature.
    fn describe(
        &self,
        snapshot: &dyn Snapshot,
        groups: &[RoaringBitmap],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<RankedFailure>> {
        let roster = snapshot.roster()?;
        let latest: Vec<&JobRow> = groups.iter().filter_map(|jobs| newest(&roster, jobs)).collect();
        let newest: RoaringBitmap = latest.iter().map(|row| row.no).collect();
        let (history, issues) =
            (whyred_store::history_for_verdicts(snapshot, &newest)?, self.known_issues(snapshot, &newest, warnings)?);
        let mut failures = Vec::new();
        for (jobs, latest) in groups.iter().zip(latest) {
            let job = snapshot.job(latest.no)?;
            let Some((signature, diagnosis)) = job.diagnosis.as_ref().and_then(|found| Some((found.signature?, found)))
            else {
                continue;
            };
            failures.push(RankedFailure {
                signature,
                title: diagnosis.title.clone(),
                class: diagnosis.class,
                generic: diagnosis.generic,
                runs: runs(&roster, jobs),
                count: jobs.len(),
                first_seen: roster.rows(jobs).min_by_key(|row| row.created).and_then(JobRow::created_at),
                last_seen: latest.created_at(),
                repos: commonest(snapshot, &Field::Repo, jobs)?,
                matrix: commonest(snapshot, &Field::Matrix, jobs)?,
                latest: job.summary.id,
                verdict: history.verdict(&job, &issues).unwrap_or_default(),
            });
        }
        Ok(failures)
    }
}

fn runs(roster: &Roster, jobs: &RoaringBitmap) -> u64 {
    roster.rows(jobs).map(|row| row.run_id).collect::<HashSet<_>>().len() as u64
}

fn newest<'a>(roster: &'a Roster, jobs: &'a RoaringBitmap) -> Option<&'a JobRow> {
    roster.rows(jobs).min_by_key(|row| row.rank())
}

fn commonest(snapshot: &dyn Snapshot, field: &Field, jobs: &RoaringBitmap) -> Result<Vec<ValueCount>> {
    let column = snapshot.column(&field.column())?;
    let present = column.iter().filter(|(_, having)| !having.is_disjoint(jobs));
    let mut values: Vec<ValueCount> = present
        .map(|(value, having)| ValueCount { value: value.clone(), count: having.intersection_len(jobs) })
        .collect();
    values.sort_by_key(|value| Reverse(value.count));
    values.truncate(MAX_VALUES_LISTED);
    Ok(values)
}

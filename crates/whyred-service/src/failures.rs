//! Groups failed jobs by signature, and ranks the signatures by the runs that they hit or by what they cost.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use roaring::MultiOps;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::{Class, ExcerptLine, JobId, JobSummary, Signature, advice};
use whyred_query::{Expr, Field, LOWERCASE_REPO_COLUMN};
use whyred_store::{Aggregation, Bucket, BucketKey, JobQuery, JobRow, JobSet, Number, Order, Snapshot, with_history};
use whyred_triage::{Attribution, Episode, Verdict};

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::failure_cost::Costs;
use crate::failure_verdicts::VerdictCount;
use crate::fields::ValueCount;
use crate::reply_query::ReplyQuery;
use crate::signatures::Successors;
use crate::{SearchReply, SearchRequest, Service};

const DEFAULT_LIMIT: usize = 20;
pub(crate) const MAX_LIMIT: usize = 10_000;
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
    /// What to rank by. The default is `runs`.
    #[param(inline)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sort: Option<FailureOrder>,
}

/// What failures are ranked by, the highest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureOrder {
    #[default]
    Runs,
    Jobs,
    Minutes,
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
    /// The failures, starting with the highest in rank.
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
    /// The minutes that its jobs ran, and the jobs that it cancelled, to two decimal places.
    #[serde(default)]
    pub minutes: f64,
    /// The number of jobs that fail-fast cancelled because of it.
    #[serde(default)]
    pub cancelled_jobs: u64,
    /// The number of its own and of the cancelled jobs whose duration is not known, and so not in `minutes`.
    #[serde(default)]
    pub untimed_jobs: u64,
    /// When the first and the last of the counted jobs started. A query's filters narrow these too.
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
    /// For each excuse that any of its jobs has, the number of those that have it.
    #[serde(default)]
    pub excuses: Vec<VerdictCount>,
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
    /// Whose fault the newest job's failure is, and what has changed for that job.
    #[serde(flatten)]
    pub attribution: Attribution,
    /// When the failure began in each of `repos`, and what changed when it ended, the earliest first.
    pub episodes: Vec<Episode>,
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
        let (reply, matched) = self.jobs_to_count(snapshot, &request.q)?;
        let stages = &reply.query.typed().stages;
        let failed = snapshot.narrowed(&matched, JobQuery::has(Field::Signature.column()))?;
        let mut groups = by_signature(snapshot, &failed)?;
        let total = groups.len() as u64;
        let order = request.sort.unwrap_or_default();
        let ranks_by_cost = order == FailureOrder::Minutes;
        let all_costs = ranks_by_cost.then(|| Costs::of(snapshot, &failed, &groups, self.deadline())).transpose()?;
        groups.sort_by_key(|group| {
            let first = match (order, &all_costs) {
                (_, Some(costs)) => (costs.of_group(group).seconds * 1000.0).round() as u64,
                (FailureOrder::Jobs, None) => group.count,
                (FailureOrder::Runs | FailureOrder::Minutes, None) => group.statistics.runs,
            };
            Reverse((first, group.statistics.runs, group.count, group.statistics.span.map(|(_, last)| last)))
        });
        groups.truncate(request.limit.or(stages.limit()).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT));
        let signatures = groups.iter().map(|group| group.key[0].as_deref().unwrap_or_default());
        let listed = snapshot.narrowed(&failed, JobQuery::is_one_of(&Field::Signature.column(), signatures))?;
        let costs = all_costs.map_or_else(|| Costs::of(snapshot, &listed, &groups, self.deadline()), Ok)?;
        let mut warnings = reply.warnings;
        warnings.extend(self.outdated_rules_warning(snapshot)?);
        let failures = self.describe(snapshot, &listed, &groups, &costs, &mut warnings)?;
        Ok((
            FailuresReply {
                query: reply.query,
                total,
                partial: reply.partial || costs.is_incomplete,
                warnings,
                failures,
            },
            matched,
        ))
    }

    /// Returns the details of the failure that has this signature.
    pub fn failure(&self, signature: &str) -> Result<FailureDetail> {
        let snapshot = &self.diagnosed_snapshot()?;
        let mut warnings = self.source_warnings(&Expr::and([]))?;
        let jobs = self.jobs_of_failure(snapshot, signature, &mut warnings)?;
        warnings.extend(undiagnosed_warning(snapshot));
        self.failure_of(snapshot, &jobs, warnings)?.ok_or_else(|| {
            let why = format!("no job has the signature `{signature}`; the list of failures has those that there are");
            crate::ids::missing(snapshot, why)
        })
    }

    /// Runs the query of a request for failures, and returns its reply without hits and all of its jobs.
    pub fn jobs_to_count(&self, snapshot: &Snapshot<'_>, query: &str) -> Result<(SearchReply, JobSet)> {
        let search = SearchRequest { q: query.to_owned(), limit: Some(0), ..SearchRequest::default() };
        let (reply, matched) = self.search_in(snapshot, &search)?;
        if !reply.query.typed().stages.before_limit().is_empty() {
            let why = format!("failures take no stage but `| limit`; {}", advice::RANK_FAILURES);
            return Err(ServiceError::Invalid(why));
        }
        Ok((reply, matched))
    }

    /// Describes a failure by some of its jobs, or returns None if there are none. The details add to `warnings`.
    pub fn failure_of(
        &self,
        snapshot: &Snapshot<'_>,
        jobs: &JobSet,
        mut warnings: Vec<String>,
    ) -> Result<Option<FailureDetail>> {
        let listed = snapshot.first(&jobs.query(), Order::NewestFirst, MAX_JOBS_LISTED)?;
        snapshot.preload(&listed.iter().map(|row| row.no).collect())?;
        let newest = listed.iter().map(|row| snapshot.job(row.no));
        let newest = newest.collect::<whyred_store::Result<Vec<_>>>()?;
        let groups = by_signature(snapshot, jobs)?;
        let costs = Costs::of(snapshot, jobs, &groups, self.deadline())?;
        let failure = self.describe(snapshot, jobs, &groups, &costs, &mut warnings)?.pop();
        let Some((failure, diagnosis)) = failure.zip(newest.first().and_then(|job| job.diagnosis.as_ref())) else {
            return Ok(None);
        };
        Ok(Some(FailureDetail {
            excerpt: diagnosis.excerpt.clone(),
            attribution: with_history(snapshot, |history| history.attribute(&newest[0]))?.unwrap_or_default(),
            episodes: episodes(snapshot, &failure)?,
            failure,
            jobs: newest.iter().map(|job| job.summary.clone()).collect(),
            warnings,
        }))
    }

    /// Returns the jobs that have this signature. If new rules have replaced it, returns the jobs of its largest
    /// successor.
    pub fn jobs_of_failure(&self, snapshot: &Snapshot<'_>, text: &str, warnings: &mut Vec<String>) -> Result<JobSet> {
        let Ok(signature) = text.parse::<Signature>() else { return Ok(JobSet::default()) };
        let successors = Successors::load(self, snapshot, &[signature].into())?;
        let mut parts = Vec::new();
        for part in [signature].into_iter().chain(successors.of(signature)) {
            let jobs = snapshot.select(&JobQuery::is(Field::Signature.column(), part))?;
            let count = snapshot.len_of(&jobs)?;
            if count > 0 {
                parts.push((part, count, jobs));
            }
        }
        if parts.len() > 1 {
            let count = parts.len();
            warnings.push(format!(
                "the rules have split this failure into {count}; search for signature:{signature} to see all"
            ));
        }
        parts.sort_by_key(|(part, count, _)| (*part != signature, Reverse(*count)));
        Ok(parts.into_iter().next().map(|(.., jobs)| jobs).unwrap_or_default())
    }

    /// Summarises the buckets from [`by_signature`] for these jobs, each as a failure.
    fn describe(
        &self,
        snapshot: &Snapshot<'_>,
        jobs: &JobSet,
        groups: &[Bucket],
        costs: &Costs,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<RankedFailure>> {
        if costs.is_incomplete {
            warnings.push(
                "time ran out (search.timeout), so the minutes leave out older cancelled jobs; add a filter".to_owned(),
            );
        }
        let repos = snapshot.counts_by(&[Field::Signature, Field::Repo], jobs)?;
        let matrix_values = snapshot.counts_by(&[Field::Signature, Field::Matrix], jobs)?;
        // One query finds the newest job of every group, since the groups say when those jobs started.
        let last_starts = groups
            .iter()
            .filter_map(|group| group.statistics.span)
            .map(|(_, last)| JobQuery::Range(Number::Created, last..last + 1));
        let candidates =
            snapshot.values(&Field::Signature.column(), &jobs.query().and(JobQuery::Or(last_starts.collect())))?;
        let rows = snapshot.rows(&candidates.iter().map(|(_, jobs)| jobs).union())?;
        let candidates = HashMap::<_, _>::from_iter(candidates);
        let newest = |group: &Bucket| rows.of(candidates.get(group.key[0].as_ref()?)?).min_by_key(|row| row.rank());
        let (groups, latest): (Vec<&Bucket>, Vec<&JobRow>) =
            groups.iter().filter_map(|group| Some((group, newest(group)?))).unzip();
        let issues = self.known_issues(snapshot, &latest.iter().map(|row| row.no).collect(), warnings)?;
        snapshot.preload(&latest.iter().map(|row| row.no).collect())?;
        let latest_jobs = latest.iter().map(|row| snapshot.job(row.no)).collect::<whyred_store::Result<Vec<_>>>()?;
        whyred_store::preload_history(snapshot, latest_jobs.iter().map(|job| &**job))?;
        let verdicts: Vec<Option<Verdict>> =
            with_history(snapshot, |history| latest_jobs.iter().map(|job| history.verdict(job, &issues)).collect())?;
        let mut excuses = self.excuses_by_signature(snapshot, jobs, warnings)?;
        let mut failures = Vec::new();
        for ((group, job), verdict) in groups.into_iter().zip(latest_jobs).zip(verdicts) {
            let Some(diagnosis) = &job.diagnosis else { continue };
            let Some(signature) = diagnosis.signature else { continue };
            let (first, last) = group.statistics.span.unzip();
            let cost = costs.of_group(group);
            failures.push(RankedFailure {
                signature,
                title: diagnosis.title.clone(),
                class: diagnosis.class,
                generic: diagnosis.generic,
                runs: group.statistics.runs,
                count: group.count,
                minutes: (cost.seconds / 60.0 * 100.0).round() / 100.0,
                cancelled_jobs: cost.cancelled_jobs,
                untimed_jobs: cost.untimed_jobs,
                first_seen: first.and_then(|time| Timestamp::from_microsecond(time).ok()),
                last_seen: last.and_then(|time| Timestamp::from_microsecond(time).ok()),
                repos: commonest(&repos, group),
                matrix: commonest(&matrix_values, group),
                latest: job.summary.id,
                verdict: verdict.unwrap_or_default(),
                excuses: excuses.remove(&signature.to_string()).unwrap_or_default(),
            });
        }
        Ok(failures)
    }
}

/// Returns the whole course of a failure in each of its commonest repositories.
fn episodes(snapshot: &Snapshot<'_>, failure: &RankedFailure) -> Result<Vec<Episode>> {
    let mut episodes = Vec::new();
    let repos: BTreeSet<String> =
        failure.repos.iter().filter(|_| !failure.generic).map(|repo| repo.value.to_lowercase()).collect();
    for repo in repos {
        let in_repo =
            JobQuery::is(Field::Signature.column(), failure.signature).and(JobQuery::is(LOWERCASE_REPO_COLUMN, repo));
        if let Some(last) = snapshot.first(&in_repo, Order::NewestFirst, 1)?.pop() {
            let last = snapshot.job(last.no)?;
            episodes.push(with_history(snapshot, |history| history.episode(&last))?);
        }
    }
    episodes.sort_by_key(|episode| episode.began.created);
    Ok(episodes)
}

/// Sorts jobs that have a signature into a bucket for each signature.
fn by_signature(snapshot: &Snapshot<'_>, jobs: &JobSet) -> Result<Vec<Bucket>> {
    let keys = &[BucketKey::Column(Field::Signature.column())];
    Ok(snapshot.buckets(Aggregation { has_statistics: true, ..Aggregation::counting(keys) }, jobs)?.unwrap_or_default())
}

/// Returns the values that most jobs of a group have. `counts` are by signature and value.
fn commonest(counts: &[Bucket], group: &Bucket) -> Vec<ValueCount> {
    let own = counts.iter().filter(|bucket| bucket.key[0] == group.key[0]);
    let mut values = Vec::from_iter(
        own.filter_map(|bucket| Some(ValueCount { value: bucket.key[1].clone()?, count: bucket.count })),
    );
    values.sort_by_key(|value| Reverse(value.count));
    values.truncate(MAX_VALUES_LISTED);
    values
}

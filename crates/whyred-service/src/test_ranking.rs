//! Ranks the tests of the jobs that match a query.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::TestState;
use whyred_store::{JobSet, Snapshot, StoreError, StoredTests, test_history};
use whyred_triage::{Contrast, TestHistory, TestNo, TestRecord, Troubles};

use crate::error::{Result, ServiceError};
use crate::reply_query::ReplyQuery;
use crate::{SearchReply, SearchRequest, Service};

const DEFAULT_LIMIT: usize = 20;
pub(crate) const MAX_LIMIT: usize = 100_000;
/// Results are loaded for at most this share of a request's time, so that those can still be summed up.
const LOADING_SHARE: f64 = 0.9;

/// A request for the tests that fail most.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TestsRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    pub q: String,
    /// The most tests to list: 20 unless the query has a limit, and 100,000 at most.
    pub limit: Option<usize>,
    /// What to rank by. The default is `failed`.
    #[param(inline)]
    pub sort: Option<TestOrder>,
    /// Only list the tests in this state.
    #[param(inline)]
    pub state: Option<TestState>,
    /// Only list the tests whose names have this text, in any letter case.
    pub name: Option<String>,
}

/// What tests are ranked by, the highest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TestOrder {
    #[default]
    Failed,
    /// The flips and the passes on a retry together.
    Flips,
    /// The median duration.
    Duration,
}

/// The tests of the jobs that match a query.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TestsReply {
    /// The query as it was read.
    #[schema(value_type = String)]
    pub query: ReplyQuery,
    /// The number of tests, including those that are not listed.
    pub total: u64,
    /// Not all jobs were counted. A warning says why.
    pub partial: bool,
    pub warnings: Vec<String>,
    /// When the first and the last job with test results started. The trends span this time.
    #[schema(value_type = Option<Vec<String>>, format = DateTime)]
    pub period: Option<[Timestamp; 2]>,
    /// The tests, starting with the highest in rank.
    pub tests: Vec<TestRecord>,
}

impl Service {
    /// Ranks the tests of the jobs that match a query.
    pub fn tests(&self, request: &TestsRequest) -> Result<TestsReply> {
        self.check_time_left()?;
        let service = self.with_clock_running();
        let snapshot = &service.fully_read_snapshot()?;
        let (found, stored) = service.test_history_of(snapshot, &request.q)?;
        let limit = request.limit.or(found.query.typed().stages.limit()).unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
        let (total, ranked) = service.rank(&stored.history, request, limit)?;
        let time = |time| Timestamp::from_microsecond(time).unwrap_or_default();
        Ok(TestsReply {
            total,
            period: stored.history.span().map(|(first, last)| [first, last].map(time)),
            tests: with_only_in(snapshot, &stored, ranked)?,
            query: found.query,
            partial: found.partial,
            warnings: found.warnings,
        })
    }

    /// Finds the jobs that match a query, and loads their results. The search's reply says what is missing.
    pub(crate) fn test_history_of(&self, snapshot: &Snapshot<'_>, query: &str) -> Result<(SearchReply, StoredTests)> {
        let search = SearchRequest { q: query.to_owned(), limit: Some(0), ..SearchRequest::default() };
        let (mut reply, matched) = self.search_in(snapshot, &search)?;
        if !reply.query.typed().stages.before_limit().is_empty() {
            return Err(ServiceError::Invalid(
                "tests take no stage but `| limit`; for the rest, search with the stage `| tests`".to_owned(),
            ));
        }
        let deadline = self.deadline_at(LOADING_SHARE);
        let stored = test_history(snapshot, &matched, deadline, self.limits.pipeline.max_memory)?;
        if let Some(cause) = &stored.cut_short_by {
            reply.partial = true;
            reply
                .warnings
                .push(format!("{cause}, so only the newest jobs were counted; add a filter such as since:7d"));
        }
        reply.warnings.extend(self.outdated_rules_warning(snapshot)?);
        reply.warnings.extend(only_failures_warning(snapshot, &matched)?);
        Ok((reply, stored))
    }

    /// Returns how many tests the request selects, and the first `limit` of them.
    fn rank(
        &self,
        history: &TestHistory,
        request: &TestsRequest,
        limit: usize,
    ) -> Result<(u64, Vec<(TestRecord, Contrast)>)> {
        let part = request.name.as_deref().unwrap_or_default().to_lowercase();
        let mut tests = history.tests();
        tests.retain(|&test| part.is_empty() || history.name(test).to_lowercase().contains(&part));
        tests.sort_unstable_by_key(|&test| {
            let Troubles { failed, passed_on_retry } = history.troubles(test);
            (Reverse((failed, passed_on_retry)), history.name(test), history.repo(test))
        });
        let order = request.sort.unwrap_or_default();
        // The tests that have always passed at once come last. They are passing, and have no flips.
        let troubled =
            tests.partition_point(|&test| history.troubles(test).failed + history.troubles(test).passed_on_retry > 0);
        if request.state.is_some_and(|state| state != TestState::Passing) {
            tests.truncate(troubled);
        }
        let needed = match (order, request.state) {
            (TestOrder::Failed, None) => limit,
            (TestOrder::Failed | TestOrder::Flips, _) => troubled.saturating_add(limit),
            (TestOrder::Duration, _) => usize::MAX,
        };
        let (needed, rest) = tests.split_at(needed.min(tests.len()));
        let mut ranked = self.records(history, needed)?;
        ranked.retain(|(record, _)| request.state.is_none_or(|state| state == record.state));
        match order {
            TestOrder::Failed => {}
            TestOrder::Flips => ranked.sort_by_key(|(record, _)| Reverse(record.flips + record.passed_on_retry)),
            TestOrder::Duration => ranked.sort_by_key(|(record, _)| Reverse(record.median_duration.map(f64::to_bits))),
        }
        let total = (ranked.len() + rest.len()) as u64;
        ranked.truncate(limit);
        Ok((total, ranked))
    }

    fn records(&self, history: &TestHistory, tests: &[TestNo]) -> Result<Vec<(TestRecord, Contrast)>> {
        let span = history.span().unwrap_or_default();
        let mut records = Vec::with_capacity(tests.len());
        history.visit_runs::<StoreError>(tests, |test, runs| {
            records.push(history.record(test, &runs, span));
            self.deadline().check()
        })?;
        Ok(records)
    }
}

/// Completes records with the matrix values that their failures are confined to.
pub(crate) fn with_only_in(
    snapshot: &Snapshot<'_>,
    stored: &StoredTests,
    records: Vec<(TestRecord, Contrast)>,
) -> Result<Vec<TestRecord>> {
    let ids = records.iter().flat_map(|(_, contrast)| contrast.jobs());
    let numbers = ids.map(|id| stored.numbers[&id]).collect();
    snapshot.preload(&numbers)?;
    let jobs = numbers.iter().map(|no| Ok((no, snapshot.job(no)?))).collect::<Result<HashMap<_, _>>>()?;
    let complete = |(record, contrast): (TestRecord, Contrast)| TestRecord {
        only_in: contrast.only_in(|id| &jobs[&stored.numbers[&id]].summary),
        ..record
    };
    Ok(records.into_iter().map(complete).collect())
}

/// Warns if none of several jobs has passed, since every test then looks worse than it is.
fn only_failures_warning(snapshot: &Snapshot<'_>, jobs: &JobSet) -> Result<Option<String>> {
    let counts = snapshot.value_counts(&whyred_query::Field::Conclusion, jobs)?;
    let are_all_red = counts.iter().all(|(name, _)| name != "success" && name != "unknown");
    let is_history = counts.iter().map(|(_, jobs)| jobs).sum::<u64>() > 1;
    Ok((are_all_red && is_history)
        .then(|| "none of these jobs passed, so the figures leave out any run in which all tests did".to_owned()))
}

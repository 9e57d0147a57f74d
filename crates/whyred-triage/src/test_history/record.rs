//! Sums up the runs of a test.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{JobId, TestState, serialize_number};

use super::only_in::Contrast;
use super::{TestHistory, TestNo, TestRun, state};
use crate::{Outline, Separator};

/// The number of periods of a trend.
const TREND_PERIODS: usize = 30;

/// A test, with how it has fared in the jobs that match a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TestRecord {
    pub name: String,
    /// The test's repository, in lower case.
    pub repo: Option<String>,
    /// The jobs in which the test passed or failed. Skips do not count.
    pub ran: u64,
    /// The jobs in which its last attempt failed.
    pub failed: u64,
    /// The jobs in which it failed and then passed.
    pub passed_on_retry: u64,
    /// How often its outcome changed from one run to the next, in the same job on the same branch.
    pub flips: u64,
    /// True if `ran` includes jobs whose logs name only the tests that failed.
    pub estimated: bool,
    pub state: TestState,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub first_failed: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_failed: Option<Timestamp>,
    /// The job in which it failed last.
    pub last_failed_job: Option<JobId>,
    /// The matrix values that its failures are confined to.
    pub only_in: Vec<Separator>,
    /// The median of its known durations, in seconds.
    #[serde(serialize_with = "serialize_number")]
    pub median_duration: Option<f64>,
    /// The jobs in which it failed or was retried, in each of 30 equal periods from the first matching job to the last.
    pub trend: Vec<u64>,
}

impl TestHistory {
    /// Sums up the runs of a test. The record lacks its `only_in`, which the contrast gives.
    pub fn record(&self, test: TestNo, runs: &[TestRun], (start, end): (i64, i64)) -> (TestRecord, Contrast) {
        let assessment = state::assess(self, runs);
        let failures = || runs.iter().filter(|run| run.has_failed).map(|run| self.job(run));
        let last_failure = failures().max_by_key(|job| job.created);
        let mut trend = vec![0; TREND_PERIODS];
        for run in runs.iter().filter(|run| run.is_troubled()) {
            trend[((self.job(run).created - start) / ((end - start) / TREND_PERIODS as i64 + 1)) as usize] += 1;
        }
        let record = TestRecord {
            name: self.name(test).to_owned(),
            repo: self.repo(test).map(str::to_owned),
            ran: runs.len() as u64,
            failed: self.troubles(test).failed,
            passed_on_retry: self.troubles(test).passed_on_retry,
            flips: assessment.flips,
            estimated: runs.iter().any(|run| run.is_estimated),
            state: assessment.state,
            first_failed: failures().map(Outline::created_at).min(),
            last_failed: last_failure.map(Outline::created_at),
            last_failed_job: last_failure.map(|job| job.id),
            only_in: Vec::new(),
            median_duration: TestRun::median_seconds(runs),
            trend,
        };
        (record, Contrast::new(self, runs, &assessment))
    }
}

impl TestRun {
    /// Returns the median of the known durations of some runs, as `p50` of `stats` does.
    pub fn median_seconds<'a>(runs: impl IntoIterator<Item = &'a Self>) -> Option<f64> {
        let mut millis = Vec::from_iter(runs.into_iter().filter_map(|run| run.millis));
        let middle = millis.len().checked_sub(1)? / 2;
        Some(f64::from(*millis.select_nth_unstable(middle).1) / 1000.0)
    }
}

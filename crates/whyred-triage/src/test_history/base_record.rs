//! Says how each failed test of a job has fared on the base branch.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{DamagedPacket, Job};

use super::{TestHistoryBuilder, TestNo, TestRun};
use crate::history::{History, Outline, Timeline};
use crate::{count, number};

/// A record on the base branch goes back this many microseconds.
const BASE_PERIOD: i64 = 30 * 86_400 * 1_000_000;

/// How a failed test has fared in the same job on the base branch, in the 30 days before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BaseRecord {
    pub name: String,
    /// The base branch of a pull request, or else the job's own branch.
    pub branch: Option<String>,
    pub ran: u64,
    pub failed: u64,
    pub passed_on_retry: u64,
    /// True if `ran` includes jobs whose logs name only the tests that failed.
    pub estimated: bool,
}

impl BaseRecord {
    /// Words the record, as in `failed 12 of its last 340 runs on main`. `quote` wraps the branch's name.
    pub fn sentence(&self, quote: &dyn Fn(&str) -> String) -> String {
        let place = self.branch.as_ref().map(|branch| format!(" on {}", quote(branch))).unwrap_or_default();
        let estimate = if self.estimated { " (estimated)" } else { "" };
        let runs =
            if self.ran == 1 { "its last run".to_owned() } else { format!("its last {}", count(self.ran, "run")) };
        let retries = match self.passed_on_retry {
            0 => String::new(),
            retried => format!(", and passed on a retry in {}", number(retried)),
        };
        match (self.ran, self.failed) {
            (0, _) => format!("has not run{place} in the 30 days before"),
            (1, 0) if retries.is_empty() => format!("passed {runs}{place}{estimate}"),
            (1, 1) => format!("failed {runs}{place}"),
            (_, 0) => format!("never failed in {runs}{place}{estimate}{retries}"),
            (_, failed) => format!("failed {} of {runs}{place}{estimate}{retries}", number(failed)),
        }
    }
}

impl History<'_> {
    /// Returns the records of a job's failed tests, from at most `max_jobs` earlier runs of that job. The tests that
    /// have failed least come first. There are none if no earlier run has results.
    pub(crate) fn base_records(&self, job: &Job, max_jobs: usize) -> Option<Vec<BaseRecord>> {
        let failed = &job.diagnosis.as_ref().filter(|diagnosis| !diagnosis.tests.is_empty())?.tests;
        let own = Arc::new(Outline::of(job));
        let (timeline, branch) = match own.base.as_ref().and_then(|base| Timeline::of_branch(&own, base)) {
            Some(timeline) => (timeline, &own.base),
            None if own.is_of_pull_request() => return None,
            None => (Timeline::Branch.of(&own)?, &own.branch),
        };
        let recent =
            self.timelines.before(timeline, own.created).take_while(|other| own.created - other.created <= BASE_PERIOD);
        let on_branch = self.other_runs(&own, recent).filter(|other| !other.is_of_pull_request());
        // A sample has the logs of only some runs, and a record that skipped the others would not be of the last ones.
        let mut jobs = Vec::from_iter(on_branch.take_while(|other| other.has_log || !self.is_sample).take(max_jobs));
        if jobs.is_empty() {
            return None;
        }
        // The job itself shows which tests there are, and whether its runner names passes.
        jobs.push(own.clone());
        let mut builder = TestHistoryBuilder::default();
        for (outline, results) in jobs.iter().zip(self.timelines.test_results(&jobs)) {
            builder.add(outline.clone(), results).ok()?;
        }
        let history = builder.finish();
        let numbers: HashMap<&str, TestNo> =
            history.tests().into_iter().map(|test| (history.name(test), test)).collect();
        let tests = failed.iter().map(|name| numbers.get(name.as_str()).copied()).collect::<Option<Vec<_>>>()?;
        let mut records = Vec::new();
        let visited = history.visit_runs(&tests, |test, mut runs| {
            runs.retain(|run| history.job(run).id != own.id);
            let count_if = |holds: fn(&TestRun) -> bool| runs.iter().filter(|run| holds(run)).count() as u64;
            records.push(BaseRecord {
                name: history.name(test).to_owned(),
                branch: branch.clone(),
                ran: runs.len() as u64,
                failed: count_if(|run| run.has_failed),
                passed_on_retry: count_if(TestRun::passed_on_retry),
                estimated: count_if(|run| run.is_estimated) > 0,
            });
            Ok::<_, DamagedPacket>(())
        });
        let has_earlier_results = history.jobs.iter().any(|other| other.packed.is_some() && other.outline.id != own.id);
        // Nor does a sample show that a test has not run in the whole period.
        if self.is_sample && records.iter().any(|record| record.ran == 0) {
            return None;
        }
        records.sort_by_key(|record| record.failed + record.passed_on_retry);
        (visited.is_ok() && (has_earlier_results || records.iter().any(|record| record.ran > 0))).then_some(records)
    }
}

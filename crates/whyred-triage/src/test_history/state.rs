//! Decides whether a test is broken, flaky, fixed or passing. `docs/tests.md` gives the method in words.
//!
//! A series is a test's runs in one configuration on one branch. The series on the main branch decide, since a pull
//! request may break a test by itself. If the test never ran there, all series do.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use whyred_model::{Conclusion, TestState};

use super::{TestHistory, TestRun};
use crate::flaky::tested_same_code;

/// A streak of at most this many failures, with a pass after it, is a blip: a sign of flakiness.
const LONGEST_BLIP: usize = 2;
/// Blips of this total weight make a test flaky.
const FLAKY_WEIGHT: f64 = 2.0;
/// What is less likely than this for a flaky test is not put down to flakiness.
const IMPROBABLE: f64 = 0.005;
/// A series is ignored if it ended this many microseconds before the test's last run, as when its job was renamed.
const ABANDONED_AFTER: i64 = 14 * 86_400 * 1_000_000;

/// What the runs of a test come to.
pub(super) struct Assessment {
    pub(super) state: TestState,
    /// How often the outcome changed from one run of a series to the next.
    pub(super) flips: u64,
    /// For a broken test, the configurations in which it is failing.
    pub(super) failing_in: HashSet<usize>,
    /// True if the test has run on the main branch.
    pub(super) has_main_branch: bool,
}

/// The evidence that the series of one test give.
#[derive(Default)]
struct Evidence {
    /// The position of the job of each blip and retry, with its weight.
    blips: Vec<(usize, f64)>,
    /// The branches, other than the main one, on which the test has failed.
    failing_branches: HashSet<usize>,
    /// The streaks that have not ended, each with its configuration and its length.
    open_streaks: Vec<(usize, usize)>,
    /// The deciding series, and their passes, their retries and their streaks that have ended.
    series: usize,
    passes: usize,
    lapses: usize,
}

/// Weighs the runs of one test.
struct Assessor<'a> {
    history: &'a TestHistory,
    runs: &'a [TestRun],
    has_main_branch: bool,
    /// For each run of CI, in how many of its jobs the test ran, and in how many it failed.
    by_run: HashMap<whyred_model::RunId, (usize, usize)>,
    /// The position of the last job in which the test ran, for each configuration.
    last_jobs: HashMap<usize, usize>,
    last_time: i64,
}

/// Assesses a test by its runs, which are in the order of their commits.
pub(super) fn assess(history: &TestHistory, runs: &[TestRun]) -> Assessment {
    let has_main_branch = runs.iter().any(|run| history.lineages[run.job].is_on_main_branch);
    if !runs.iter().any(TestRun::is_troubled) {
        return Assessment { state: TestState::Passing, flips: 0, failing_in: HashSet::default(), has_main_branch };
    }
    let (by_run, last_jobs) = Default::default();
    let mut assessor = Assessor { history, runs, has_main_branch, by_run, last_jobs, last_time: i64::MIN };
    let mut all_series: BTreeMap<(usize, usize), Vec<TestRun>> = BTreeMap::new();
    for run in runs {
        let (job, lineage) = (history.job(run), history.lineages[run.job]);
        all_series.entry((lineage.configuration, lineage.branch)).or_default().push(*run);
        let (ran, failed) = assessor.by_run.entry(job.run_id).or_default();
        (*ran, *failed) = (*ran + 1, *failed + usize::from(run.has_failed));
        assessor.last_jobs.insert(lineage.configuration, run.job);
        assessor.last_time = assessor.last_time.max(job.created);
    }
    let mut evidence = Evidence::default();
    all_series.values().for_each(|series| assessor.weigh(series, &mut evidence));
    let flips = all_series
        .values()
        .flat_map(|series| series.windows(2))
        .filter(|pair| pair[0].has_failed != pair[1].has_failed);
    let state = assessor.state(&evidence);
    let failing_in =
        evidence.open_streaks.iter().filter(|_| state == TestState::Broken).map(|&(configuration, _)| configuration);
    Assessment { state, flips: flips.count() as u64, failing_in: failing_in.collect(), has_main_branch }
}

impl Assessor<'_> {
    fn decides(&self, run: &TestRun) -> bool {
        !self.has_main_branch || self.history.lineages[run.job].is_on_main_branch
    }

    /// Adds what one series shows.
    fn weigh(&self, series: &[TestRun], evidence: &mut Evidence) {
        let (decides, lineage) = (self.decides(&series[0]), self.history.lineages[series[0].job]);
        let retried = || series.iter().filter(|run| run.passed_on_retry());
        evidence.blips.extend(retried().map(|run| (run.job, FLAKY_WEIGHT)));
        if decides {
            evidence.series += 1;
            evidence.passes += series.iter().filter(|run| !run.has_failed).count();
            evidence.lapses += retried().count();
        } else if series.iter().any(|run| run.has_failed) {
            evidence.failing_branches.insert(lineage.branch);
        }
        let mut stretches = series.chunk_by(|one, next| one.has_failed == next.has_failed).peekable();
        while let Some(stretch) = stretches.next() {
            let (last, next) = (&stretch[stretch.len() - 1], stretches.peek().map(|passes| &passes[0]));
            if !last.has_failed {
                continue;
            } else if decides && next.is_none() && self.is_still_failing(stretch) {
                evidence.open_streaks.push((lineage.configuration, stretch.len()));
                continue;
            }
            evidence.lapses += usize::from(decides);
            let weight = match next {
                _ if stretch.len() > LONGEST_BLIP => continue,
                Some(pass) if self.repeats(pass, last) => FLAKY_WEIGHT,
                _ if !decides => continue,
                Some(_) if !self.failed_in_whole_matrix(last) => 1.0,
                // A commit that was soon mended, or a branch that was given up, looks the same.
                Some(_) | None => 0.5,
            };
            evidence.blips.push((last.job, weight));
        }
    }

    /// Returns true if two runs are of the same job and the same code. Jobs without names may be different jobs.
    fn repeats(&self, one: &TestRun, other: &TestRun) -> bool {
        let (one, other) = (self.history.job(one), self.history.job(other));
        one.is_same_job(other) && tested_same_code(one, other)
    }

    fn failed_in_whole_matrix(&self, run: &TestRun) -> bool {
        let (ran, failed) = self.by_run[&self.history.job(run).run_id];
        ran > 1 && failed == ran
    }

    /// Returns false if a streak at the end of its series is over all the same: the series was abandoned, or its job has
    /// since passed without the test.
    fn is_still_failing(&self, streak: &[TestRun]) -> bool {
        let last = &streak[streak.len() - 1];
        let own = self.history.lineages[last.job];
        let is_lone_among_branches =
            !self.has_main_branch && streak.len() == 1 && self.last_jobs[&own.configuration] != last.job;
        let mut later = self.history.jobs.iter().zip(&self.history.lineages).skip(last.job + 1);
        let has_passed_since = later.any(|(job, other)| {
            (other.configuration, other.branch) == (own.configuration, own.branch)
                && job.outline.conclusion == Conclusion::Success
                && job.packed.is_some()
        });
        !is_lone_among_branches
            && !has_passed_since
            && self.last_time - self.history.job(last).created <= ABANDONED_AFTER
    }

    fn state(&self, evidence: &Evidence) -> TestState {
        let weight: f64 = evidence.blips.iter().map(|(_, weight)| weight).sum();
        let is_supported = weight >= 1.0 && evidence.failing_branches.len() >= 2;
        let is_flaky = (weight >= FLAKY_WEIGHT || is_supported) && !self.has_settled(&evidence.blips);
        // This is the chance that flakiness alone leaves such streaks at the ends of some of the series.
        let rate = (evidence.lapses as f64 / evidence.passes.max(1) as f64).min(0.9);
        let chance_of = |&(_, length): &(usize, usize)| (rate.powf(length as f64) * evidence.series as f64).min(1.0);
        let chance: f64 = evidence.open_streaks.iter().map(chance_of).product();
        let has_long_streak =
            evidence.open_streaks.len() > 1 || evidence.open_streaks.iter().any(|&(_, length)| length > 1);
        if !evidence.open_streaks.is_empty() && (!is_flaky || (has_long_streak && chance < IMPROBABLE)) {
            TestState::Broken
        } else if is_flaky {
            TestState::Flaky
        } else if evidence.lapses > 0 || !evidence.blips.is_empty() {
            TestState::Fixed
        } else {
            TestState::Passing
        }
    }

    /// Returns true if so many runs have followed the last blip that the test has most likely stopped being flaky.
    fn has_settled(&self, blips: &[(usize, f64)]) -> bool {
        let jobs = blips.iter().map(|&(job, _)| job);
        let (Some(first), Some(last)) = (jobs.clone().min(), jobs.max()) else { return true };
        let runs_from = |job: usize| (self.runs.len() - self.runs.partition_point(|run| run.job < job)) as f64;
        let share_before_last = 1.0 - runs_from(last + 1) / runs_from(first);
        let events: HashSet<_> = blips.iter().map(|&(job, _)| self.history.jobs[job].outline.run_id).collect();
        share_before_last.powf(events.len() as f64 - 1.0) < IMPROBABLE
    }
}

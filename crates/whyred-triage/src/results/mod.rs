//! Reads the results of a job's tests, passes included, from its log and its reports.
//!
//! `table` finds the runner that printed each line, and `log_reader` sorts those lines into sessions. `retries` joins
//! the sessions. This module then merges what the log and the reports say, and `names` pairs their spellings.

mod groups;
mod headings;
mod log_reader;
mod names;
mod recognition;
mod retries;
mod runner;
mod session;
mod table;
#[cfg(test)]
mod tests;

use foldhash::{HashMap, HashSet};
use whyred_model::{Conclusion, Job, Passes, TestOutcome, TestResult, TestResults, clean_test_name};

pub(crate) use self::log_reader::learn_prefix;
use self::names::{Fit, NameIndex};
use self::retries::Joined;
pub(crate) use self::runner::{LineSpec, Outcome, Runner};
use self::session::{Precision, Session};
pub(crate) use self::table::{RUNNERS, RunnerTable};
use crate::versions::VersionReader;
use crate::{LogText, Rules};

/// The results of one job's tests.
#[derive(Default)]
pub(crate) struct JobTests {
    tests: Vec<Joined>,
    passes: Passes,
    /// The most failures that a session which leaves out passes has counted.
    counted_failures: usize,
}

/// The tests of a job that failed or passed on a retry, by the words of their names.
pub(crate) struct TroubledTests<'a> {
    results: Vec<&'a TestResult>,
    index: NameIndex<'a>,
}

/// Returns false for a job that is sure to have no test results, so that its log need not be read. The results of a
/// job that is still running are read once it has ended.
pub fn may_have_tests(job: &Job) -> bool {
    let has_log = job.log.as_ref().is_some_and(|log| log.lines > 0);
    (has_log || !job.reports.is_empty()) && job.summary.conclusion != Conclusion::Running
}

impl JobTests {
    /// Reads the results from the job's reports and its log. A report has the say on a test's duration, and on its
    /// name unless the log has more of it. `versions` gets the log's other lines.
    pub(crate) fn read<L: LogText>(
        rules: &Rules,
        job: &Job,
        log: &L,
        versions: &mut VersionReader,
    ) -> Result<Self, L::Error> {
        let mut tests = Self::of_sessions(report_sessions(job));
        if job.log.is_none() {
            return Ok(tests);
        }
        let (mut sessions, is_whole) = log_reader::sessions(rules.runners(), job, log, versions)?;
        for precision in [Precision::Full, Precision::Restated, Precision::Unscoped] {
            tests.merge(Self::of_sessions(sessions.extract_if(.., |session| session.precision == precision).collect()));
        }
        if !is_whole {
            tests.passes = Passes::CutShort;
        }
        Ok(tests)
    }

    fn of_sessions(sessions: Vec<Session>) -> Self {
        let passes = sessions.iter().map(|session| session.results.passes).max().unwrap_or_default();
        let quiet = sessions.iter().filter(|session| session.results.passes == Passes::Unnamed);
        let counted_failures = quiet.map(|session| session.failures).max().unwrap_or_default();
        Self { passes, counted_failures, tests: retries::join(sessions) }
    }

    /// Adds what a less precise source says. Where the two disagree, a retry beats a failure, and that beats a pass.
    fn merge(&mut self, other: Self) {
        if !self.tests.iter().any(|test| test.result.outcome == TestOutcome::Passed) {
            self.passes = self.passes.max(other.passes);
            self.counted_failures = self.counted_failures.max(other.counted_failures);
        }
        if self.tests.is_empty() {
            self.tests = other.tests;
            return;
        }
        for (partner, other) in self.partners_of(&other.tests).into_iter().zip(other.tests) {
            let Some(own) = partner.map(|position| &mut self.tests[position]) else {
                self.tests.push(other);
                continue;
            };
            own.is_tolerated = own.is_tolerated && (other.is_tolerated || !other.result.has_failed());
            let (own, other) = (&mut own.result, other.result);
            own.outcome = if own.passed_on_retry() || other.passed_on_retry() {
                TestOutcome::Passed
            } else {
                own.outcome.min(other.outcome)
            };
            own.attempts = own.attempts.max(other.attempts);
            own.millis = own.millis.or(other.millis);
            if names::is_longer_form(without_number(&other.name), without_number(&own.name)) {
                own.name = other.name;
            }
        }
    }

    /// Returns, for each of the `others`, the position of the test here that is the same test.
    fn partners_of(&self, others: &[Joined]) -> Vec<Option<usize>> {
        if others.is_empty() {
            return Vec::new();
        }
        let mut unpaired: HashMap<&str, usize> =
            self.tests.iter().map(|test| test.result.name.as_str()).zip(0..).collect();
        let mut partners = Vec::from_iter(others.iter().map(|other| unpaired.remove(other.result.name.as_str())));
        if unpaired.is_empty() || partners.iter().all(Option::is_some) {
            return partners;
        }
        let mut rest = Vec::from_iter(unpaired.into_values());
        rest.sort_unstable();
        let index = NameIndex::new(rest.iter().map(|&position| without_number(&self.tests[position].result.name)));
        let mut taken = HashSet::default();
        for (partner, Joined { result, .. }) in partners.iter_mut().zip(others).filter(|(partner, _)| partner.is_none())
        {
            let found = index.find(without_number(&result.name)).into_iter().map(|(fit, found)| (fit, rest[found]));
            let free = found.filter(|(fit, position)| *fit != Fit::Words && !taken.contains(position));
            let best = free.min_by_key(|&(fit, position)| (fit, self.tests[position].result.outcome != result.outcome));
            *partner = best.map(|(_, position)| position);
            taken.extend(*partner);
        }
        partners
    }

    /// Returns the tests that failed or passed on a retry.
    pub(crate) fn troubled(&self) -> TroubledTests<'_> {
        let results = self.tests.iter().map(|test| &test.result);
        let results = Vec::from_iter(results.filter(|result| result.has_failed() || result.passed_on_retry()));
        TroubledTests { index: NameIndex::new(results.iter().map(|result| without_number(&result.name))), results }
    }

    /// Adds the failed tests that a diagnosis has found in the job's text, as far as no result has them yet. Returns
    /// those of the spellings that differ from the name of their result.
    pub(crate) fn add_failures(&mut self, job: &Job, spellings: Vec<String>) -> Vec<String> {
        let troubled = self.troubled();
        // The results of a report have all its failures. A report of storage format 1 has nothing but their spellings.
        let are_known =
            !job.reports.is_empty() && !job.reported_tests.is_empty() && troubled.results.len() >= spellings.len();
        let (mut missing, mut other_spellings) = (Vec::new(), Vec::new());
        for spelling in spellings {
            let name = match troubled.find(&spelling) {
                Some(result) if result.passed_on_retry() => continue,
                Some(result) => result.name.clone(),
                None if are_known => String::new(),
                None => {
                    missing.push(clean_test_name(&spelling));
                    clean_test_name(&spelling)
                }
            };
            other_spellings.extend((name != spelling).then_some(spelling));
        }
        missing.sort_unstable();
        missing.dedup();
        // A runner that the results do not know may have passes that nothing names.
        if !missing.is_empty() {
            self.passes = self.passes.max(Passes::Unnamed);
        }
        let failed = |name| Joined { result: TestResult::new(name, TestOutcome::Failed), is_tolerated: false };
        self.tests.extend(missing.into_iter().map(failed));
        other_spellings
    }

    /// Returns the results, and the names of the failed tests that count against the job.
    pub(crate) fn finish(self) -> (TestResults, Vec<String>) {
        let is_tolerated = |test: &&Joined| test.result.has_failed() && test.is_tolerated;
        let tolerated: HashSet<String> =
            self.tests.iter().filter(is_tolerated).map(|test| test.result.name.clone()).collect();
        // If many failures are not named either, a test that is missing may be one of them. A runner can count one test
        // twice, as when it fails and its clean-up does too.
        let named = self.tests.iter().filter(|test| test.result.has_failed() || test.result.passed_on_retry()).count();
        let passes = if self.counted_failures > 2 * named { Passes::CutShort } else { self.passes };
        let results = TestResults::new(self.tests.into_iter().map(|test| test.result).collect(), passes);
        let failed = results.all().iter().filter(|result| result.has_failed() && !tolerated.contains(&result.name));
        let failed = Vec::from_iter(failed.map(|result| result.name.clone()));
        (results, failed)
    }
}

impl TroubledTests<'_> {
    pub(crate) fn has_retries(&self) -> bool {
        self.results.iter().any(|result| result.passed_on_retry())
    }

    /// Returns true if a spelling from the job's text stands for a test that passed on a retry.
    pub(crate) fn passed_on_retry(&self, spelling: &str) -> bool {
        self.find(spelling).is_some_and(TestResult::passed_on_retry)
    }

    /// Returns the test that a spelling fits best. If it fits several as well, that is one that failed.
    fn find(&self, spelling: &str) -> Option<&TestResult> {
        let found = self
            .index
            .find(&clean_test_name(spelling))
            .into_iter()
            .map(|(fit, position)| (fit, self.results[position]));
        found.min_by_key(|&(fit, result)| (fit, result.outcome)).map(|(_, result)| result)
    }
}

/// Returns true if `spelling`, as a log or a report has it, can stand for the test of this name.
pub fn is_spelling_of(spelling: &str, name: &str) -> bool {
    !NameIndex::new([without_number(name)].into_iter()).find(spelling).is_empty()
}

/// Returns a name without the number that tells it from its namesakes.
fn without_number(name: &str) -> &str {
    let numbered = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    numbered.filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(plain, _)| plain)
}

/// Returns a session for each report. A report that cannot be decoded fails the checksum of its record before this.
fn report_sessions(job: &Job) -> Vec<Session> {
    let session = |results: TestResults| Session {
        runner: 0,
        size: results.all().iter().filter(|result| result.outcome != TestOutcome::Skipped).count(),
        failures: 0,
        has_counts: false,
        results,
        step: 0,
        step_has_passed: false,
        follows_retry_notice: false,
        precision: Precision::Full,
    };
    job.reports.iter().filter_map(|report| report.unpack().ok()).map(session).collect()
}

//! Gives the whole history of one test: each of its runs, and what it said when it failed.

use std::cmp::Reverse;
use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use whyred_model::{Fault, Job, JobId, Source};
use whyred_store::{JobNo, LogReader, Snapshot, StoreError, StoredTests};
use whyred_triage::{Outline, TestRecord, TestRun, is_spelling_of};

use crate::Service;
use crate::error::{Result, ServiceError};
use crate::test_ranking::with_only_in;

/// The messages are those of this many of the newest failures.
pub const FAILURES_READ: usize = 200;
/// A message that is quoted from a log has at most this many lines, and this many bytes of each.
const QUOTED_LINES: u64 = 8;
const QUOTED_LINE_BYTES: usize = 200;

/// One test, with its runs in the jobs that match a query.
pub struct TestDetail {
    pub record: TestRecord,
    /// Each run with its job, in the order of their commits.
    pub runs: Vec<(TestRun, Outline)>,
    /// The distinct messages of its failures, the commonest first.
    pub messages: Vec<TestMessage>,
    /// The line of the log at which it failed, for the jobs in which that is known.
    pub lines: HashMap<JobId, u64>,
    pub warnings: Vec<String>,
}

/// The failures of a test that have the same message, apart from numbers and paths.
pub struct TestMessage {
    /// The message in the newest of those jobs. It is None for failures whose message is not known.
    pub text: Option<String>,
    pub jobs: u64,
    pub last_seen: Timestamp,
    pub newest_job: JobId,
}

impl Service {
    /// Returns the history of the test that has exactly this name, among the jobs that match a query. Of several
    /// repositories that have such a test, it takes the one in which it failed most.
    pub fn test_detail(&self, query: &str, name: &str) -> Result<TestDetail> {
        let service = self.with_clock_running();
        let snapshot = &service.fully_read_snapshot()?;
        let (found, stored) = service.test_history_of(snapshot, query)?;
        let history = &stored.history;
        let namesakes = history.tests().into_iter().filter(|&test| history.name(test) == name);
        let test = namesakes.max_by_key(|&test| (history.troubles(test).failed, history.repo(test)));
        let missing = || ServiceError::NotFound(format!("no test named `{name}` has run in these jobs"));
        let test = test.ok_or_else(missing)?;
        let mut runs = Vec::new();
        history.visit_runs::<StoreError>(&[test], |_, own| {
            runs = own;
            Ok(())
        })?;
        let record = history.record(test, &runs, history.span().unwrap_or_default());
        let mut detail = TestDetail {
            record: with_only_in(snapshot, &stored, vec![record])?.pop().ok_or_else(missing)?,
            runs: runs.into_iter().map(|run| (run, history.job(&run).clone())).collect(),
            messages: Vec::new(),
            lines: HashMap::new(),
            warnings: found.warnings,
        };
        detail.read_failures(snapshot, &stored)?;
        Ok(detail)
    }
}

impl TestDetail {
    /// Fills in the messages and the lines, from the diagnoses of the newest jobs in which the test failed.
    fn read_failures(&mut self, snapshot: &Snapshot<'_>, stored: &StoredTests) -> Result<()> {
        let mut failed = Vec::from_iter(self.runs.iter().filter(|(run, _)| run.has_failed).map(|(_, job)| job));
        failed.sort_by_key(|job| Reverse(job.created));
        let numbers = Vec::from_iter(failed.iter().take(FAILURES_READ).map(|job| stored.numbers[&job.id]));
        snapshot.preload(&numbers.iter().collect())?;
        let mut messages = IndexMap::new();
        for no in numbers {
            let job = snapshot.job(no)?;
            let (id, fault) = (job.summary.id, fault_of(&job, &self.record.name));
            self.lines.extend(fault.filter(|fault| fault.source == Source::Log).map(|fault| (id, fault.lines[0])));
            let quoted = fault.map(|fault| quote(snapshot, no, fault, &self.record.name)).transpose()?.flatten();
            let shape = quoted.as_ref().map(|text| text.replace(|letter: char| letter.is_ascii_digit(), ""));
            let text = quoted.or_else(|| fault.map(|fault| fault.title.clone()));
            let key = (fault.and_then(|fault| fault.signature).ok_or_else(|| text.clone()), shape);
            let first = TestMessage { text, jobs: 0, last_seen: job.summary.created, newest_job: id };
            messages.entry(key).or_insert(first).jobs += 1;
        }
        self.messages = messages.into_values().collect();
        self.messages.sort_by_key(|message| (message.text.is_none(), Reverse(message.jobs)));
        Ok(())
    }
}

/// Returns what the log says about a fault whose title is only its test's name, as GoogleTest's are.
fn quote(snapshot: &Snapshot<'_>, job: JobNo, fault: &Fault, name: &str) -> Result<Option<String>> {
    if fault.source != Source::Log || fault.title != fault.test.as_deref().unwrap_or(name) {
        return Ok(None);
    }
    let [first, last] = fault.lines;
    let lines = LogReader::open(snapshot, job)?.lines(first..=last.min(first + QUOTED_LINES - 1))?;
    let texts = lines.iter().map(|line| &line.text).filter(|text| !text.contains(&fault.title));
    let words = texts.flat_map(|text| text[..text.floor_char_boundary(QUOTED_LINE_BYTES)].split_whitespace());
    Ok(Some(Vec::from_iter(words).join(" ")).filter(|text| !text.is_empty()))
}

/// Returns the fault that names a test. A shorter spelling only counts if it fits no other failed test of the job.
fn fault_of<'j>(job: &'j Job, name: &str) -> Option<&'j Fault> {
    let diagnosis = job.diagnosis.as_ref()?;
    let fits_only_this = |spelling: &str| {
        is_spelling_of(spelling, name)
            && diagnosis.tests.iter().all(|other| other == name || !is_spelling_of(spelling, other))
    };
    let exact = diagnosis.faults.iter().find(|fault| fault.test.as_ref().unwrap_or(&fault.title) == name);
    exact.or_else(|| diagnosis.faults.iter().find(|fault| fault.test.as_deref().is_some_and(fits_only_this)))
}

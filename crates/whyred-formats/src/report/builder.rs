//! Collects the test cases of a report in any format, and turns them into a record.

use indexmap::IndexMap;
use jiff::Timestamp;
use whyred_model::{
    Annotation, Conclusion, Facts, Level, PackedTests, Passes, Record, TestOutcome, TestResult, TestResults,
    clean_test_name, line, time,
};

use super::ReportError;
use crate::safeguards::Safeguards;

const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// This limits all messages together. Beyond it, a test keeps only its name and the first line of its message.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// A case is one entry of a report: a test, or one attempt of a test.
pub(super) struct Case {
    pub(super) result: TestResult,
    /// The name that the failure's annotation shows, if it is not that of the result.
    pub(super) spelling: Option<String>,
    pub(super) message: Message,
    pub(super) repeats: Repeats,
}

/// `Message` holds what a report says about a failure.
#[derive(Default)]
pub(super) struct Message {
    pub(super) summary: String,
    pub(super) details: String,
    pub(super) path: Option<String>,
    pub(super) line: Option<u64>,
}

/// `Repeats` says what it means that a later case has the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Repeats {
    /// The later case is another test.
    Namesakes,
    /// Cases with this number are attempts of one test if all but the last have failed.
    MaybeAttempts(u64),
    /// The cases are attempts of one test, and only the last shows its outcome.
    Attempts,
}

/// Builds the record of one report.
pub(super) struct ReportBuilder<'a> {
    pub(super) safeguards: &'a Safeguards,
    results: Vec<(TestResult, Repeats)>,
    /// The spelling and the annotation of each failed case, by its position in `results`.
    failures: IndexMap<usize, (String, Annotation)>,
    /// The same for failures outside any test.
    suite_failures: Vec<(String, Annotation)>,
    text_bytes: usize,
    /// The earliest start of any suite.
    created: Option<Timestamp>,
}

impl Case {
    /// Builds a case that is a test of its own, and has no message.
    pub(super) fn new(name: &str, outcome: TestOutcome, seconds: Option<f64>) -> Self {
        let millis = seconds.and_then(TestResult::millis_of);
        let result = TestResult { millis, ..TestResult::new(name.to_owned(), outcome) };
        Self { result, spelling: None, message: Message::default(), repeats: Repeats::Namesakes }
    }
}

impl Message {
    /// Builds a message that has only a summary.
    pub(super) fn of(summary: String) -> Self {
        Self { summary, ..Self::default() }
    }

    /// Appends to the summary, up to the limit of a message.
    pub(super) fn add_summary(&mut self, text: &str) {
        if self.summary.len() < MAX_MESSAGE_BYTES {
            self.summary.push_str(text);
        }
    }

    /// Appends to the details, up to the limit of a message.
    pub(super) fn add_details(&mut self, text: &str) {
        if self.details.len() < MAX_MESSAGE_BYTES {
            self.details.push_str(text);
        }
    }
}

impl<'a> ReportBuilder<'a> {
    pub(super) fn new(safeguards: &'a Safeguards) -> Self {
        let (results, failures, suite_failures) = Default::default();
        Self { safeguards, results, failures, suite_failures, text_bytes: 0, created: None }
    }

    /// Adds a case. Fails if the report has too many.
    pub(super) fn add(&mut self, Case { mut result, spelling, message, repeats }: Case) -> Result<(), ReportError> {
        self.check_room_for(1)?;
        // A secret is masked before the name is cut, which could leave too little of it to be recognised.
        result.name = clean_test_name(&self.safeguards.secrets.masked(&result.name));
        if result.name.is_empty() {
            result.name = "unnamed test".to_owned();
        }
        if result.has_failed() {
            let failure = self.annotated(spelling.unwrap_or_else(|| result.name.clone()), message);
            self.failures.insert(self.results.len(), failure);
        }
        self.results.push((result, repeats));
        Ok(())
    }

    /// Fails if this many more cases would exceed the limit.
    pub(super) fn check_room_for(&self, cases: usize) -> Result<(), ReportError> {
        let limit = self.safeguards.limits.max_test_cases;
        if self.results.len() + self.suite_failures.len() + cases > limit {
            return Err(ReportError::Unreadable(format!(
                "a report can have at most {limit} test cases (ingest.max_test_cases)"
            )));
        }
        Ok(())
    }

    /// Adds a failure outside any test, such as that of a suite's set-up.
    pub(super) fn add_suite_failure(&mut self, name: &str, message: Message) -> Result<(), ReportError> {
        self.check_room_for(1)?;
        let name = Vec::from_iter(name.split_whitespace()).join(" ");
        let failure = self.annotated(if name.is_empty() { "unnamed test".to_owned() } else { name }, message);
        self.suite_failures.push(failure);
        Ok(())
    }

    /// Returns the number of failures so far, whether or not they were retried.
    pub(super) fn failure_count(&self) -> usize {
        self.failures.len() + self.suite_failures.len()
    }

    /// Notes when some tests started, if `text` is a time.
    pub(super) fn note_start(&mut self, text: Option<&str>) {
        self.note_time(text.and_then(|text| time::parse_moment(text).ok()));
    }

    pub(super) fn note_time(&mut self, time: Option<Timestamp>) {
        self.created = self.created.into_iter().chain(time).min();
    }

    fn annotated(&mut self, name: String, Message { summary, details, path, line }: Message) -> (String, Annotation) {
        let (summary, details) = (summary.trim(), details.trim_matches(['\n', '\r']).trim_end());
        let text = if details.contains(summary) { details.to_owned() } else { format!("{summary}\n{details}") };
        let text = &text[..text.floor_char_boundary(MAX_MESSAGE_BYTES)];
        self.text_bytes += text.len();
        let max_lines = if self.text_bytes > MAX_TEXT_BYTES { 1 } else { usize::MAX };
        let mut message = format!("Failed test {name}");
        for text_line in text.lines().take(max_lines) {
            message.push_str("\n  ");
            message.push_str(&line::clean_body(text_line.as_bytes(), |_| {}));
        }
        (name, Annotation { level: Level::Error, message, path, line })
    }

    pub(super) fn into_record(mut self) -> Record {
        let mut cases = Vec::from_iter(self.results.into_iter().enumerate());
        cases.sort_by(|(_, (one, _)), (_, (other, _))| one.name.cmp(&other.name));
        let mut results = Vec::new();
        let mut retried = Vec::new();
        for series in cases.chunk_by(|(_, (one, kind)), (_, (other, next))| one.name == other.name && kind == next) {
            let (_, (last, repeats)) = &series[series.len() - 1];
            let earlier = || series[..series.len() - 1].iter().map(|(_, (result, _))| result);
            let attempts = series.iter().fold(0u16, |sum, (_, (result, _))| sum.saturating_add(result.attempts));
            match repeats {
                Repeats::Attempts if earlier().any(TestResult::has_failed) => {
                    results.push(TestResult { outcome: TestOutcome::Failed, ..last.clone() });
                }
                Repeats::Attempts => results.push(TestResult { attempts, ..last.clone() }),
                Repeats::MaybeAttempts(_)
                    if earlier().all(TestResult::has_failed) && last.outcome != TestOutcome::Skipped =>
                {
                    if !last.has_failed() {
                        retried.extend(series.iter().map(|&(position, _)| position));
                    }
                    results.push(TestResult { attempts, ..last.clone() });
                }
                Repeats::MaybeAttempts(_) | Repeats::Namesakes => results.extend(earlier().chain([last]).cloned()),
            }
        }
        retried.sort_unstable();
        self.failures.retain(|position, _| retried.binary_search(position).is_err());
        let mut failed: IndexMap<String, Annotation> = IndexMap::new();
        for (name, annotation) in self.failures.into_values().chain(self.suite_failures) {
            failed.entry(name).or_insert(annotation);
        }
        let conclusion = if failed.is_empty() {
            results.iter().any(|result| result.outcome == TestOutcome::Passed).then_some(Conclusion::Success)
        } else {
            Some(Conclusion::Failure)
        };
        let (failed_tests, annotations) = failed.into_iter().unzip();
        let stated = Facts { failed_tests, annotations, ..Facts::default() };
        let inferred = Facts { conclusion, created: self.created, ..Facts::default() };
        let tests = (!results.is_empty()).then(|| PackedTests::new(&TestResults::new(results, Passes::Named)));
        Record { tests, ..Record::of_file(stated, inferred) }
    }
}

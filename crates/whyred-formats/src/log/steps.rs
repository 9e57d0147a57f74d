//! A log's steps and how each ended, and from these how the job ended.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::messages::{self, Meaning};
use whyred_model::{Conclusion, Level, Record, Step, line};

use super::header::JOB_NAME;

pub(super) const MAX_STEPS: usize = 2000;
const MAX_NAME_BYTES: usize = 200;
/// An action that fails says why in its last few lines.
const LINES_AFTER_FATAL_ERROR: u64 = 3;

/// `owner/repo@ref`, `./path` or `docker://image`. A script of that shape is told by its `shell:` line.
static ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([^ /]+/[^ ]+@|\./|docker://)[^ ]*$").expect("valid"));
/// `file:12` or `file(12,3)`, as problem matchers report.
static SOURCE_LOCATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^ *[^ ]+\.[a-zA-Z]+[:(][0-9]+").expect("valid"));

/// Who is writing to the log.
#[derive(Clone, Copy, Default, PartialEq)]
enum Writer {
    #[default]
    Unknown,
    /// The runner reports a script's failure with its exit code, so other errors prove nothing.
    Script,
    Action,
}

#[derive(Clone, Default)]
pub(super) struct Steps {
    steps: Vec<Step>,
    are_named: bool,
    composite_depth: u32,
    writer: Writer,
    /// For an error that may be an action's last word, how many lines have come since.
    lines_since_error: Option<u64>,
    has_doubtful_error: bool,
    meaning: Option<Meaning>,
    exit_codes: Vec<i64>,
    reached_end: bool,
}

impl Steps {
    pub(super) fn any(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(super) fn reached_end(&self) -> bool {
        self.reached_end
    }

    pub(super) fn begin_named(&mut self, name: &str, number: u64) {
        if !self.are_named {
            self.steps.clear();
            self.are_named = true;
        }
        self.hand_over(Writer::Unknown);
        self.begin(name, number);
    }

    pub(super) fn read(&mut self, body: &[u8], number: u64, is_set_up: bool) {
        if is_set_up && self.writer != Writer::Action {
            self.guess_step("Set up job", number, Writer::Action);
        }
        if !matches!(body.first(), Some(b'#' | b's' | b'C' | b'P')) {
            // Nearly every line ends here.
            return self.lines_since_error.iter_mut().for_each(|lines| *lines += 1);
        }
        let after = |start: &str| body.strip_prefix(start.as_bytes()).map(|rest| line::clean_body(rest, |_| {}));
        if let Some(message) = after(Level::Error.marker()) {
            return self.read_error(&message);
        }
        if let Some(command) = after("##[group]Run ") {
            let writer = if ACTION.is_match(command.trim()) { Writer::Action } else { Writer::Script };
            self.guess_step(&format!("Run {command}"), number, writer);
        } else if body.starts_with(b"shell: ") {
            self.writer = Writer::Script;
        } else if body.starts_with(JOB_NAME.as_bytes()) {
            self.hand_over(Writer::Unknown);
        } else if body.starts_with(b"Post job cleanup.") {
            self.guess_step("Post job cleanup", number, Writer::Action);
        } else if body.starts_with(b"Cleaning up orphan processes") {
            self.composite_depth = 0;
            self.guess_step("Complete job", number, Writer::Unknown);
            self.reached_end = true;
        } else if body.starts_with(b"##[start-action ") {
            self.composite_depth += 1;
        } else if body.starts_with(b"##[end-action ") {
            self.composite_depth = self.composite_depth.saturating_sub(1);
        } else if let Some(lines) = &mut self.lines_since_error {
            *lines += u64::from(!body.starts_with(b"##["));
        }
    }

    pub(super) fn finish(mut self, last_line: u64, is_complete: bool, record: &mut Record) {
        self.hand_over(Writer::Unknown);
        self.close(last_line, self.reached_end);
        let passed = (is_complete && !self.has_doubtful_error).then_some(Conclusion::Success);
        record.inferred.conclusion = self.meaning.map(Meaning::conclusion).or(passed);
        record.stated.exit_codes = self.exit_codes;
        let facts = if self.are_named { &mut record.stated } else { &mut record.inferred };
        facts.steps = self.steps;
    }

    fn read_error(&mut self, message: &str) {
        if let Some(code) = messages::exit_code(message) {
            if !self.exit_codes.contains(&code) {
                self.exit_codes.push(code);
            }
            if let Some(step) = self.steps.last_mut() {
                step.exit_code.get_or_insert(code);
            }
        }
        match (Meaning::of(message), self.writer) {
            (Some(meaning), _) => self.conclude(meaning),
            (None, Writer::Script) => {}
            (None, Writer::Action) if !SOURCE_LOCATION.is_match(message) => self.lines_since_error = Some(0),
            (None, _) => self.has_doubtful_error = true,
        }
    }

    fn conclude(&mut self, meaning: Meaning) {
        self.meaning = self.meaning.max(Some(meaning));
        if let Some(step) = self.steps.last_mut() {
            step.conclusion = meaning.conclusion();
        }
    }

    /// Judges the errors of the one who was writing.
    fn hand_over(&mut self, next: Writer) {
        match self.lines_since_error.take() {
            Some(..=LINES_AFTER_FATAL_ERROR) => self.conclude(Meaning::Failure),
            Some(_) => self.has_doubtful_error = true,
            None => {}
        }
        self.writer = next;
    }

    fn guess_step(&mut self, name: &str, number: u64, writer: Writer) {
        self.hand_over(writer);
        if !self.are_named && self.composite_depth == 0 {
            self.begin(name, number);
        }
    }

    fn begin(&mut self, name: &str, number: u64) {
        if self.steps.len() < MAX_STEPS {
            self.close(number - 1, true);
            self.steps.push(Step::starting_at(name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim(), number));
        }
    }

    fn close(&mut self, last_line: u64, ran_to_end: bool) {
        let Some(step) = self.steps.last_mut() else { return };
        step.lines = step.lines.map(|[first, _]| [first, last_line.max(first)]);
        if step.conclusion == Conclusion::Unknown && ran_to_end && !self.has_doubtful_error {
            step.conclusion = Conclusion::Success;
        }
    }
}

//! Finds the steps of an Actions log and how each ended, and infers the job's conclusion from them.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::messages::{self, Meaning};
use whyred_model::{Conclusion, Level, Record, Step, line};

use super::header::JOB_NAME;

/// After this many steps, the rest of a log belongs to the last.
pub(super) const MAX_STEPS: usize = 2000;
const MAX_NAME_BYTES: usize = 200;
/// An action that fails logs its error within this many lines of its end.
const LINES_AFTER_FATAL_ERROR: u64 = 3;

/// Matches `owner/repo@ref`, `./path` or `docker://image`. A script that looks the same is recognised by its `shell:`
/// line.
static ACTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([^ /]+/[^ ]+@|\./|docker://)[^ ]*$").expect("valid"));
/// Matches `file:12` or `file(12,3)` at the start of an error, as problem matchers report it.
static SOURCE_LOCATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^ *[^ ]+\.[a-zA-Z]+[:(][0-9]+").expect("valid"));

/// `StepKind` says what kind of step is running, which decides whether an error line means that the step failed.
#[derive(Clone, Copy, Default, PartialEq)]
enum StepKind {
    #[default]
    Unknown,
    /// The runner reports a script's failure with its exit code, so other errors prove nothing.
    Script,
    /// An action's failure has no exit code. It shows only as an error just before the step ends.
    Action,
}

/// `StepParser` splits an Actions log into steps, and tracks their errors and exit codes.
#[derive(Clone, Default)]
pub(super) struct StepParser {
    steps: Vec<Step>,
    /// True if the caller names the steps, so that they are not guessed from the text.
    has_real_names: bool,
    /// The number of open composite actions, whose inner steps are not listed.
    composite_depth: u32,
    kind: StepKind,
    /// The number of lines since an error that may have ended the current action.
    lines_since_error: Option<u64>,
    /// True if an error may or may not have failed its step. Success is then not inferred.
    has_ambiguous_error: bool,
    /// The most decisive of the runner's messages so far.
    meaning: Option<Meaning>,
    exit_codes: Vec<i64>,
    reached_end: bool,
}

impl StepParser {
    /// Returns true once a step has begun.
    pub(super) fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Returns true once the runner's closing line has been seen.
    pub(super) fn reached_end(&self) -> bool {
        self.reached_end
    }

    /// Starts a step under its real name at line `number`. The first call discards the steps that were guessed.
    pub(super) fn begin_named(&mut self, name: &str, number: u64) {
        if !self.has_real_names {
            self.steps.clear();
            self.has_real_names = true;
        }
        self.switch_kind(StepKind::Unknown);
        self.begin_step(name, number);
    }

    /// Takes the body of the log's next line, whose line number is `number`.
    pub(super) fn read(&mut self, body: &[u8], number: u64, is_in_header: bool) {
        if is_in_header && self.kind != StepKind::Action {
            self.guess_step(messages::SET_UP_STEP, number, StepKind::Action);
        }
        if !matches!(body.first(), Some(b'#' | b's' | b'C' | b'P')) {
            // This is the fast path for nearly every line: no marker below starts with another byte.
            if let Some(lines) = &mut self.lines_since_error {
                *lines += 1;
            }
            return;
        }
        let after = |start: &str| body.strip_prefix(start.as_bytes()).map(|rest| line::clean_body(rest, |_| {}));
        if let Some(message) = after(Level::Error.marker()) {
            return self.read_error(&message);
        }
        if let Some(command) = after("##[group]Run ") {
            let kind = if ACTION.is_match(command.trim()) { StepKind::Action } else { StepKind::Script };
            self.guess_step(&format!("Run {command}"), number, kind);
        } else if body.starts_with(b"shell: ") {
            self.kind = StepKind::Script;
        } else if body.starts_with(JOB_NAME.as_bytes()) {
            self.switch_kind(StepKind::Unknown);
        } else if body.starts_with(b"Post job cleanup.") {
            self.guess_step("Post job cleanup", number, StepKind::Action);
        } else if body.starts_with(b"Cleaning up orphan processes") {
            self.composite_depth = 0;
            self.guess_step("Complete job", number, StepKind::Unknown);
            self.reached_end = true;
        } else if body.starts_with(b"##[start-action ") {
            self.composite_depth += 1;
        } else if body.starts_with(b"##[end-action ") {
            self.composite_depth = self.composite_depth.saturating_sub(1);
        } else if let Some(lines) = &mut self.lines_since_error {
            *lines += u64::from(!body.starts_with(b"##["));
        }
    }

    /// Writes the steps, exit codes and conclusion into `record`. Success is inferred only if the log `is_complete`.
    pub(super) fn finish(mut self, last_line: u64, is_complete: bool, record: &mut Record) {
        self.switch_kind(StepKind::Unknown);
        self.close_step(last_line, self.reached_end);
        let passed = (is_complete && !self.has_ambiguous_error).then_some(Conclusion::Success);
        record.inferred.conclusion = self.meaning.map(Meaning::conclusion).or(passed);
        record.stated.exit_codes = self.exit_codes;
        let facts = if self.has_real_names { &mut record.stated } else { &mut record.inferred };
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
        match (Meaning::of(message), self.kind) {
            (Some(meaning), _) => self.conclude(meaning),
            (None, StepKind::Script) => {}
            (None, StepKind::Action) if !SOURCE_LOCATION.is_match(message) => self.lines_since_error = Some(0),
            (None, StepKind::Action | StepKind::Unknown) => self.has_ambiguous_error = true,
        }
    }

    fn conclude(&mut self, meaning: Meaning) {
        self.meaning = self.meaning.max(Some(meaning));
        if let Some(step) = self.steps.last_mut() {
            step.conclusion = meaning.conclusion();
        }
    }

    /// Ends the current step's output, and decides whether its last error made it fail.
    fn switch_kind(&mut self, next: StepKind) {
        match self.lines_since_error.take() {
            Some(..=LINES_AFTER_FATAL_ERROR) => self.conclude(Meaning::Failure),
            Some(_) => self.has_ambiguous_error = true,
            None => {}
        }
        self.kind = next;
    }

    fn guess_step(&mut self, name: &str, number: u64, kind: StepKind) {
        self.switch_kind(kind);
        if !self.has_real_names && self.composite_depth == 0 {
            self.begin_step(name, number);
        }
    }

    fn begin_step(&mut self, name: &str, number: u64) {
        if self.steps.len() < MAX_STEPS {
            self.close_step(number - 1, true);
            self.steps.push(Step::starting_at(name[..name.floor_char_boundary(MAX_NAME_BYTES)].trim(), number));
        }
    }

    fn close_step(&mut self, last_line: u64, ran_to_end: bool) {
        let Some(step) = self.steps.last_mut() else { return };
        step.lines = step.lines.map(|[first, _]| [first, last_line.max(first)]);
        if step.conclusion == Conclusion::Unknown && ran_to_end && !self.has_ambiguous_error {
            step.conclusion = Conclusion::Success;
        }
    }
}

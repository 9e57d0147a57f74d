//! Reads the sessions of test runners from a job's log, step by step.

use std::ops::RangeInclusive;

use whyred_model::messages::SET_UP_STEP;
use whyred_model::{Conclusion, Job, TestResults};

use super::headings::Headings;
use super::recognition::recognize;
use super::runner::{Event, Kind, Nesting, Outcome};
use super::session::{OpenSession, Session};
use super::table::{Classifier, RunnerLine, RunnerTable};
use crate::LogText;
use crate::diagnosis::normalize_line;
use crate::prefix::Prefix;
use crate::versions::VersionReader;

/// The most lines of runners that are read from one log. It bounds the memory that they take.
const MAX_RUNNER_LINES: usize = 5 * TestResults::MAX_RESULTS;
/// A step's prefix is learned from this many neighbouring lines, which lie in its last quarter.
const SAMPLE_LINES: u64 = 40;

/// The lines from the start of one step to that of the next.
struct Part {
    lines: RangeInclusive<u64>,
    /// True if the step is known to have passed.
    has_passed: bool,
    /// True for the runner's own first step, which runs no tests.
    is_of_runner: bool,
}

/// Reads the lines of one step.
struct StepReader<'t, 'c> {
    table: &'t RunnerTable,
    classifier: &'c mut Classifier<'t>,
    lines_left: &'c mut usize,
    /// The sessions in the order of their starts.
    sessions: Vec<OpenSession>,
    /// For each runner, the position in `sessions` of its latest.
    latest: Vec<Option<usize>>,
    /// The position of the session that has printed last, until it ends.
    active: Option<usize>,
    /// The position of the session of a runner that wraps others, from its start to its end.
    wrapper: Option<usize>,
    /// Each runner that has named a scope, with that scope.
    scopes: Vec<(usize, Option<String>)>,
    headings: Headings,
    has_retry_notice: bool,
    skips_next: bool,
}

/// Returns the sessions in a log in order, and false if the log has too many results for all to be read.
///
/// `versions` gets each line that is no result, so that it needs no pass of its own.
pub(super) fn sessions<L: LogText>(
    table: &RunnerTable,
    job: &Job,
    log: &L,
    versions: &mut VersionReader,
) -> Result<(Vec<Session>, bool), L::Error> {
    let mut classifier = table.classifier();
    let mut lines_left = MAX_RUNNER_LINES;
    let mut sessions = Vec::new();
    for (step, Part { lines, has_passed, is_of_runner }) in parts(job).into_iter().enumerate() {
        if is_of_runner {
            log.visit(lines, &mut |_, text| _ = versions.read(normalize_line(text)))?;
            continue;
        }
        let prefix = learn_prefix(log, &lines)?;
        let mut reader = StepReader::new(table, &mut classifier, &mut lines_left);
        log.visit_with_memos(lines, &mut |text, memo| {
            let line = recognize(text, memo, &prefix, reader.classifier, versions);
            if !reader.read(line.body, line.runner_pattern) {
                versions.read_with_rule(line.body, line.version_rule);
            }
        })?;
        let finished = |open: OpenSession| {
            let runner = &table.runners[open.runner];
            open.finish(runner, step, has_passed)
        };
        sessions.extend(reader.finish().into_iter().filter_map(finished));
    }
    Ok((sessions, lines_left > 0))
}

/// Cuts the log at the start of each step.
fn parts(job: &Job) -> Vec<Part> {
    let last_line = job.log.as_ref().map_or(0, |log| log.lines);
    let job_has_passed = job.summary.conclusion == Conclusion::Success;
    let mut parts = Vec::new();
    for (lines, step) in job.log_parts() {
        let is_of_runner = step.is_some_and(|step| step.name == SET_UP_STEP && *lines.end() < last_line);
        let has_passed = match step.map(|step| step.conclusion) {
            None | Some(Conclusion::Unknown) => job_has_passed,
            Some(conclusion) => conclusion == Conclusion::Success,
        };
        parts.push(Part { lines, has_passed, is_of_runner });
    }
    parts
}

/// Learns the prefix that these lines share from a sample of them.
pub(crate) fn learn_prefix<L: LogText>(log: &L, lines: &RangeInclusive<u64>) -> Result<Prefix, L::Error> {
    let length = lines.end() + 1 - lines.start();
    let first = lines.start() + length.saturating_sub(SAMPLE_LINES) * 3 / 4;
    let mut sample = Vec::new();
    log.visit(first..=(first + SAMPLE_LINES - 1).min(*lines.end()), &mut |_, text| {
        let text = normalize_line(text);
        sample.extend((!text.is_empty()).then(|| text.to_owned()));
    })?;
    Ok(Prefix::learn(&Vec::from_iter(sample.iter().map(String::as_str))))
}

impl<'t, 'c> StepReader<'t, 'c> {
    fn new(table: &'t RunnerTable, classifier: &'c mut Classifier<'t>, lines_left: &'c mut usize) -> Self {
        let (sessions, scopes, headings) = Default::default();
        let latest = vec![None; table.runners.len()];
        let (active, wrapper) = (None, None);
        Self {
            table,
            classifier,
            lines_left,
            sessions,
            latest,
            active,
            wrapper,
            scopes,
            headings,
            has_retry_notice: false,
            skips_next: false,
        }
    }

    /// Takes the step's next line, with the number of its pattern. Returns true if it gives the result of a test.
    fn read(&mut self, line: &str, pattern: Option<usize>) -> bool {
        if line.is_empty() || *self.lines_left == 0 || std::mem::take(&mut self.skips_next) {
            return false;
        }
        let active = self.active.map(|position| self.sessions[position].runner);
        let Some(found) = self.classifier.classify(line, pattern, active) else {
            self.headings.observe(line);
            return false;
        };
        let is_result = found.spec.is == Kind::Result;
        let is_quoted = self.wrapper.is_some_and(|wrapper| self.sessions[wrapper].runner != found.runner);
        if !is_quoted {
            *self.lines_left -= 1;
            self.take(found, line.len() - line.trim_start_matches(' ').len());
        }
        is_result
    }

    fn take(&mut self, RunnerLine { runner: index, spec, mut event, .. }: RunnerLine<'t>, indent: usize) {
        let runner = &self.table.runners[index];
        match spec.is {
            Kind::Other => {}
            Kind::SkipNext => self.skips_next = true,
            Kind::Retry => {
                self.has_retry_notice = true;
                // pytest gives notice after its session has started.
                if let Some(session) = self.active.map(|position| &mut self.sessions[position]) {
                    session.follows_retry_notice |= session.is_empty();
                }
            }
            Kind::Scope => self.scopes.push((index, event.scope)),
            Kind::Start => {
                self.start(index);
                self.wrapper = self.active.filter(|_| runner.wraps);
            }
            Kind::End => {
                let session = self.session_of(index);
                (session.counts, session.rounds) = (Some(event.counts), event.attempt);
                session.scope = event.scope.or(session.scope.take());
                (self.active, self.wrapper) = (None, None);
            }
            Kind::Stopped => {
                self.session_of(index).was_stopped = true;
                self.wrapper = None;
            }
            Kind::Running => self.session_of(index).running = event.name,
            Kind::Duration => self.session_of(index).set_duration(event),
            Kind::FlakyList => self.session_of(index).is_in_flaky_list = true,
            Kind::Listed => {
                let session = self.session_of(index);
                if let Some(name) = event.name.take().filter(|_| session.is_in_flaky_list) {
                    session.running = Some(name.clone());
                    session.add(runner, spec, name, Event { outcome: Some(Outcome::Flaky), ..event }, indent);
                }
            }
            Kind::Result => {
                let mut name = event.name.take();
                if runner.nesting == Nesting::Headings && !spec.unscoped {
                    name = name.map(|name| self.headings.full_name(&name, indent));
                }
                let session = self.session_of(index);
                let running = session.running.take();
                if let Some(name) = name.or(running).filter(|name| !name.is_empty()) {
                    session.add(runner, spec, name, event, indent);
                }
            }
        }
    }

    fn start(&mut self, runner: usize) {
        let mut session = OpenSession::new(runner, self.has_retry_notice);
        session.scope = self.scopes.last().filter(|(own, _)| *own == runner).and_then(|(_, scope)| scope.clone());
        self.active = Some(self.sessions.len());
        self.latest[runner] = self.active;
        self.sessions.push(session);
    }

    /// Returns the session that a runner's next line belongs to, and starts one if there is none.
    fn session_of(&mut self, runner: usize) -> &mut OpenSession {
        let goes_on =
            |&position: &usize| self.sessions[position].counts.is_none() || self.table.runners[runner].lists_after_end;
        match self.latest[runner].filter(goes_on) {
            Some(position) => self.active = Some(position),
            None => self.start(runner),
        }
        &mut self.sessions[self.active.expect("it was just set")]
    }

    /// Returns the step's sessions.
    ///
    /// Cargo names each program on its standard error, which a CI system can put a few lines early or late among the
    /// tests' output. So if there are as many scopes as sessions, they are paired by their order.
    fn finish(mut self) -> Vec<OpenSession> {
        if let Some(&(runner, _)) = self.scopes.first() {
            let sessions = Vec::from_iter(self.sessions.iter_mut().filter(|session| session.runner == runner));
            if sessions.len() == self.scopes.len() {
                sessions.into_iter().zip(self.scopes).for_each(|(session, (_, scope))| session.scope = scope);
            }
        }
        self.sessions
    }
}

//! Extracts steps, times and exit codes from the logs of GitLab, Azure Pipelines, Buildkite, Jenkins, TeamCity and act.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::bytes::Regex;
use whyred_model::line::{self, RawLine};
use whyred_model::{Conclusion, Level, Record, Step};

use super::steps::MAX_STEPS;

/// A failure in one of these sections of GitLab's runner fails the job. The last of them that ran is the one that
/// failed.
const GITLAB_STAGES: [&str; 8] = [
    "resolve_secrets",
    "prepare_executor",
    "prepare_script",
    "get_sources",
    "download_artifacts",
    "step_script",
    "build_script",
    "upload_artifacts_on_success",
];

static GITLAB_MARKER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"section_(start|end):([0-9]+):([a-zA-Z0-9_.-]{1,200})").expect("valid"));
/// Matches each system's message about a failed command, and captures the exit code.
static EXIT_CODE: LazyLock<Regex> = LazyLock::new(|| {
    let azure = r"##\[error\](?:Bash|Cmd\.exe|PowerShell) exited with code '";
    let gitlab = r"ERROR: Job failed: (?:command terminated with )?exit (?:code|status) ";
    let buildkite = "🚨 Error: The command exited with status ";
    let jenkins = "ERROR: script returned exit code ";
    let act = r"(?:\[runner\]: |^|^\[[^\]]+\] +)exitcode '";
    Regex::new(&format!("(?:{azure}|{gitlab}|{buildkite}|{jenkins}|{act})(-?[0-9]+)")).expect("valid")
});
/// TeamCity's own messages follow a time, a letter for their severity, and the step that they are about.
static TEAMCITY_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
    let prefix = r"^\[[0-9 :.-]+\](?:[ iWEF]?:)?\s*\[Step [0-9]+/[0-9]+\] ";
    Regex::new(&format!(r"(?-u){prefix}(?:Process exited with code (?<code>-?[0-9]+)|Step .* failed)\s*$"))
        .expect("valid")
});

/// `SectionParser` parses the section markers and exit messages of a log that is not from GitHub Actions.
#[derive(Clone, Default)]
pub(super) struct SectionParser {
    steps: Vec<Step>,
    /// The name of GitLab's open section. Sections nested in it come from the job's script, and are not steps.
    open: Option<String>,
    /// Azure wraps the steps in a section that is named after the job.
    job_name: Option<String>,
    reached_end: bool,
    has_error: bool,
    /// True if TeamCity has reported a step as failed. In TeamCity, an exit code alone does not prove that.
    has_failed_step: bool,
    /// The exit code of TeamCity's latest step.
    last_exit: Option<i64>,
    exit_codes: Vec<i64>,
    /// The first and the latest time that the log's markers gave.
    times: Option<[Timestamp; 2]>,
}

impl SectionParser {
    /// Returns true once Azure has closed the job's section.
    pub(super) fn reached_end(&self) -> bool {
        self.reached_end
    }

    /// Takes the log's next line, whose line number is `number`.
    pub(super) fn read(&mut self, parts: &RawLine<'_>, number: u64) {
        let body = parts.body;
        if parts.stamp.is_none() {
            self.note_time(parts.time());
        }
        if let Some(section) = body.strip_prefix(b"##[section]") {
            return self.read_azure_marker(&line::clean_body(section, |_| {}), number);
        }
        for marker in GITLAB_MARKER.captures_iter(body) {
            let [kind, seconds, name] = marker.extract().1.map(String::from_utf8_lossy);
            self.note_time(seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()));
            if kind == "end" {
                if self.open.as_deref() == Some(&name) {
                    self.open = None;
                }
            } else if self.open.is_none() {
                self.begin_step(&name, number);
                self.open = Some(name.into_owned());
            }
        }
        if body.starts_with(b"[") {
            self.read_teamcity_message(body);
        }
        self.has_error |= body.starts_with(Level::Error.marker().as_bytes());
        if let Some(code) = EXIT_CODE.captures(body).and_then(|found| String::from_utf8_lossy(&found[1]).parse().ok()) {
            self.read_exit(code);
        }
    }

    /// Writes the steps, exit codes, times and conclusion into `record`. `ending` is the conclusion in the log's last
    /// lines.
    pub(super) fn finish(mut self, last_line: u64, ending: Option<Conclusion>, record: &mut Record) {
        self.close_step(last_line);
        let failed = (self.has_failed_step || !self.exit_codes.is_empty()).then_some(Conclusion::Failure);
        let passed = (self.reached_end && !self.has_error).then_some(Conclusion::Success);
        let Record { stated, inferred, .. } = record;
        inferred.conclusion = inferred.conclusion.or(ending).or(failed).or(passed);
        if inferred.conclusion == Some(Conclusion::Success) {
            let undecided = self.steps.iter_mut().filter(|step| step.conclusion == Conclusion::Unknown);
            for step in undecided {
                step.conclusion = Conclusion::Success;
            }
        }
        if stated.created.is_none()
            && let Some([first, last]) = self.times
        {
            stated.created = Some(first);
            stated.duration = last.duration_since(first).as_secs().try_into().ok();
        }
        stated.name = stated.name.take().or(self.job_name);
        stated.exit_codes.extend(self.exit_codes);
        stated.steps = self.steps;
    }

    fn read_azure_marker(&mut self, marker: &str, number: u64) {
        match marker.split_once(": ") {
            Some(("Starting", name)) => {
                if name == "Initialize job" && self.steps.len() == 1 {
                    self.job_name = self.steps.pop().map(|job| job.name);
                }
                self.begin_step(name, number);
            }
            Some(("Finishing", name)) => self.reached_end |= self.job_name.as_deref() == Some(name),
            _ => {}
        }
    }

    fn read_teamcity_message(&mut self, body: &[u8]) {
        let Some(message) = TEAMCITY_MESSAGE.captures(body) else { return };
        if let Some(code) = message.name("code") {
            self.last_exit = String::from_utf8_lossy(code.as_bytes()).parse().ok().filter(|&code| code != 0);
        } else {
            self.has_failed_step = true;
            if let Some(code) = self.last_exit.take() {
                self.read_exit(code);
            }
        }
    }

    /// Records an exit code, and marks the latest GitLab stage, or else the latest step, as failed.
    fn read_exit(&mut self, code: i64) {
        if !self.exit_codes.contains(&code) && self.exit_codes.len() < MAX_STEPS {
            self.exit_codes.push(code);
        }
        let stage = self.steps.iter().rposition(|step| GITLAB_STAGES.contains(&step.name.as_str()));
        if let Some(index) = stage.or(self.steps.len().checked_sub(1)) {
            self.steps[index].conclusion = Conclusion::Failure;
            self.steps[index].exit_code = Some(code);
        }
    }

    fn note_time(&mut self, time: Option<Timestamp>) {
        if let Some(time) = time {
            self.times = Some([self.times.map_or(time, |[first, _]| first), time]);
        }
    }

    fn begin_step(&mut self, name: &str, number: u64) {
        if self.steps.len() < MAX_STEPS {
            self.close_step(number - 1);
            self.steps.push(Step::starting_at(name, number));
        }
    }

    fn close_step(&mut self, last_line: u64) {
        if let Some(step) = self.steps.last_mut() {
            step.lines = step.lines.map(|[first, _]| [first, last_line.max(first)]);
        }
    }
}

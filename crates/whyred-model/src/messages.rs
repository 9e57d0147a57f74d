//! Recognises the error messages of GitHub's runner, and those that whyred writes for GitLab, to tell how a job ended.

use self::Meaning::{CancelEcho, CancelNotice, Failure, JobTimeout, RunnerLost};
use crate::CauseKind::{FailFast, Superseded, Timeout, Unknown, Upstream, User};
use crate::{Annotation, CauseKind, Conclusion, Level};

/// The first line that GitHub's runner prints starts with this.
pub const RUNNER_VERSION: &str = "Current runner version:";
/// The name of the step in which GitHub's runner prepares a job.
pub const SET_UP_STEP: &str = "Set up job";

/// `Meaning` says what a CI system's error message means for its job. If a job has several, the greatest variant
/// decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Meaning {
    /// A step failed, or the job could not start.
    Failure,
    /// The runner's generic message after any cancellation, which gives no cause.
    CancelEcho,
    /// A message that says why the job was cancelled. A job gets at most one.
    CancelNotice,
    /// The runner shut down or stopped responding.
    RunnerLost,
    /// The job exceeded its time limit.
    JobTimeout,
}

const EXIT_CODE: &str = "Process completed with exit code ";
/// This starts the message that whyred writes for GitLab's `failure_reason`. The message ends with that value in
/// brackets.
pub const GITLAB_REASON: &str = "GitLab failed the job: ";
/// This starts the message that whyred writes for a trigger job whose downstream pipeline did not pass.
pub const DOWNSTREAM: &str = "The downstream pipeline ";

/// A row holds a message's prefix, a text that the message also contains, its meaning, its cause, and an example.
type Row = (&'static str, &'static str, Meaning, Option<CauseKind>, &'static str);

#[rustfmt::skip]
const MESSAGES: &[Row] = &[
    (EXIT_CODE, "", Failure, None, "Process completed with exit code 2."),
    ("The action ", "has timed out", Failure, Some(Timeout), "The action 'Test' has timed out after 5 minutes."),
    ("The background step ", "has timed out", Failure, Some(Timeout), "The background step 'db' has timed out after 1 minutes."),
    ("The job was not started because", "", Failure, None, "The job was not started because your account is locked."),
    ("The process '", "failed with exit code", Failure, None, "The process '/usr/bin/git' failed with exit code 128"),
    ("Docker ", "failed with exit code", Failure, None, "Docker pull failed with exit code 1"),
    ("Failed to initialize container", "", Failure, None, "Failed to initialize container postgres"),
    ("One or more containers failed to start", "", Failure, None, "One or more containers failed to start."),
    ("The operation was canceled", "", CancelEcho, None, "The operation was canceled."),
    ("A task was canceled", "", CancelEcho, None, "A task was canceled."),
    ("The job was canceled because", "", CancelNotice, Some(FailFast), "The job was canceled because \"linux\" failed."),
    ("The strategy configuration was canceled", "", CancelNotice, Some(FailFast), "The strategy configuration was canceled because \"test._22\" failed"),
    ("Canceling since a deadlock", "", CancelNotice, Some(Unknown), "Canceling since a deadlock was detected for concurrency group: 'ci'"),
    ("Canceling since ", "", CancelNotice, Some(Superseded), "Canceling since a higher priority waiting request for ci-main exists"),
    ("The run was canceled", "", CancelNotice, Some(User), "The run was canceled by @octocat."),
    ("The job was not acquired by Runner", "", CancelNotice, Some(CauseKind::RunnerLost), "The job was not acquired by Runner of type hosted"),
    ("The ", "lost communication with the server", RunnerLost, Some(CauseKind::RunnerLost), "The hosted runner lost communication with the server."),
    ("The runner has received a shutdown signal", "", RunnerLost, Some(CauseKind::RunnerLost), "The runner has received a shutdown signal."),
    ("The hosted runner encountered an error", "", RunnerLost, Some(CauseKind::RunnerLost), "The hosted runner encountered an error while running your job."),
    ("Received request to deprovision", "", RunnerLost, Some(CauseKind::RunnerLost), "Received request to deprovision: The request was cancelled by the remote provider."),
    ("Operating system is shutting down for computer", "", RunnerLost, Some(CauseKind::RunnerLost), "Operating system is shutting down for computer 'ci-7'"),
    ("The job ", "has exceeded the maximum execution time", JobTimeout, Some(Timeout), "The job has exceeded the maximum execution time of 6h0m0s"),
    (GITLAB_REASON, "(stuck_pending_", RunnerLost, Some(CauseKind::RunnerLost), "GitLab failed the job: no runner took it in time (stuck_pending_no_matching_runners)"),
    (GITLAB_REASON, "(no_updates_", RunnerLost, Some(CauseKind::RunnerLost), "GitLab failed the job: its runner stopped reporting (no_updates_running)"),
    (GITLAB_REASON, "timeout", JobTimeout, Some(Timeout), "GitLab failed the job: it ran out of time (server_timeout_running)"),
    (DOWNSTREAM, " has the status ", Failure, Some(Upstream), "The downstream pipeline 501 has the status failed"),
];

impl Meaning {
    /// Returns the meaning of `message`, or `None` if it is not one of the CI system's own messages.
    pub fn of(message: &str) -> Option<Self> {
        row(message).map(|&(_, _, meaning, ..)| meaning)
    }

    /// Returns the greatest meaning among a job's error annotations. An unrecognised error counts as a failure.
    pub fn of_annotations(annotations: &[Annotation]) -> Option<Self> {
        errors(annotations).map(|message| Self::of(message).unwrap_or(Self::Failure)).max()
    }

    /// Returns the conclusion of a job whose deciding message has this meaning.
    pub fn conclusion(self) -> Conclusion {
        match self {
            Self::Failure | Self::RunnerLost => Conclusion::Failure,
            Self::CancelEcho | Self::CancelNotice => Conclusion::Cancelled,
            Self::JobTimeout => Conclusion::TimedOut,
        }
    }
}

/// Returns the cause that `message` gives for the end of its job, if it gives one.
pub fn cause(message: &str) -> Option<CauseKind> {
    row(message).and_then(|&(.., cause, _)| cause)
}

/// Parses the code from the runner's message `Process completed with exit code N.`
pub fn exit_code(message: &str) -> Option<i64> {
    message.strip_prefix(EXIT_CODE)?.trim_end().trim_end_matches('.').parse().ok()
}

/// Returns the exit codes that the error annotations report, in order.
pub fn exit_codes(annotations: &[Annotation]) -> Vec<i64> {
    errors(annotations).filter_map(exit_code).collect()
}

fn row(message: &str) -> Option<&'static Row> {
    MESSAGES.iter().find(|(start, later, ..)| message.starts_with(start) && message.contains(later))
}

fn errors(annotations: &[Annotation]) -> impl Iterator<Item = &str> {
    annotations
        .iter()
        .filter(|annotation| annotation.level == Level::Error)
        .map(|annotation| annotation.message.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_has_the_meaning_of_its_row() {
        for &(_, _, meaning, given, example) in MESSAGES {
            assert_eq!((Meaning::of(example), cause(example)), (Some(meaning), given), "{example}");
        }
        assert_eq!(Meaning::of("A job killed on time 'has exceeded the maximum execution time'"), None);
    }
}

//! GitHub's own error messages, and what they say about how a job ended.

use whyred_model::{Annotation, Conclusion, Level};

/// In rising order of weight: a job that has several is judged by the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Meaning {
    Failure,
    /// Follows any cancellation, and gives no cause.
    CancelEcho,
    /// A job gets one of these at most.
    CancelNotice,
    RunnerLost,
    JobTimeout,
}

const EXIT_CODE: &str = "Process completed with exit code ";

/// How a message starts, something it says later, its meaning, and an example.
#[rustfmt::skip]
const MESSAGES: &[(&str, &str, Meaning, &str)] = &[
    (EXIT_CODE, "", Meaning::Failure, "Process completed with exit code 2."),
    ("The action ", "has timed out", Meaning::Failure, "The action 'Test' has timed out after 5 minutes."),
    ("The background step ", "has timed out", Meaning::Failure, "The background step 'db' has timed out after 1 minutes."),
    ("The job was not started because", "", Meaning::Failure, "The job was not started because your account is locked."),
    ("The process '", "failed with exit code", Meaning::Failure, "The process '/usr/bin/git' failed with exit code 128"),
    ("Docker ", "failed with exit code", Meaning::Failure, "Docker pull failed with exit code 1"),
    ("Failed to initialize container", "", Meaning::Failure, "Failed to initialize container postgres"),
    ("One or more containers failed to start", "", Meaning::Failure, "One or more containers failed to start."),
    ("The operation was canceled", "", Meaning::CancelEcho, "The operation was canceled."),
    ("A task was canceled", "", Meaning::CancelEcho, "A task was canceled."),
    ("The job was canceled because", "", Meaning::CancelNotice, "The job was canceled because \"linux\" failed."),
    ("The strategy configuration was canceled", "", Meaning::CancelNotice, "The strategy configuration was canceled because \"test._22\" failed"),
    ("Canceling since ", "", Meaning::CancelNotice, "Canceling since a higher priority waiting request for ci-main exists"),
    ("The run was canceled", "", Meaning::CancelNotice, "The run was canceled by @octocat."),
    ("The job was not acquired by Runner", "", Meaning::CancelNotice, "The job was not acquired by Runner of type hosted"),
    ("The ", "lost communication with the server", Meaning::RunnerLost, "The hosted runner lost communication with the server."),
    ("The runner has received a shutdown signal", "", Meaning::RunnerLost, "The runner has received a shutdown signal."),
    ("The hosted runner encountered an error", "", Meaning::RunnerLost, "The hosted runner encountered an error while running your job."),
    ("The job ", "has exceeded the maximum execution time", Meaning::JobTimeout, "The job has exceeded the maximum execution time of 6h0m0s"),
];

impl Meaning {
    pub(crate) fn of(message: &str) -> Option<Self> {
        let row = MESSAGES.iter().find(|(start, later, ..)| message.starts_with(start) && message.contains(later));
        row.map(|&(_, _, meaning, _)| meaning)
    }

    /// The weightiest meaning among a job's error annotations. An error of the job's own is a failure.
    pub(crate) fn of_annotations(annotations: &[Annotation]) -> Option<Self> {
        errors(annotations).map(|message| Self::of(message).unwrap_or(Self::Failure)).max()
    }

    pub(crate) fn conclusion(self) -> Conclusion {
        match self {
            Self::Failure | Self::RunnerLost => Conclusion::Failure,
            Self::CancelEcho | Self::CancelNotice => Conclusion::Cancelled,
            Self::JobTimeout => Conclusion::TimedOut,
        }
    }
}

pub(crate) fn exit_code(message: &str) -> Option<i64> {
    message.strip_prefix(EXIT_CODE)?.trim_end().trim_end_matches('.').parse().ok()
}

pub(crate) fn exit_codes(annotations: &[Annotation]) -> Vec<i64> {
    errors(annotations).filter_map(exit_code).collect()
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
        for &(_, _, meaning, example) in MESSAGES {
            assert_eq!(Meaning::of(example), Some(meaning), "{example}");
        }
        assert_eq!(Meaning::of("A job killed on time 'has exceeded the maximum execution time'"), None);
    }
}

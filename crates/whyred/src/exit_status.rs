//! Defines the exit status of a command.

/// The exit status of a command that returned no error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExitStatus {
    Done,
    NothingMatched,
    /// An explanation has a failure of the kind that `--fail-on` names.
    CheckFailed,
    /// A part of the work failed, and the command has printed why.
    Failed,
}

impl From<ExitStatus> for std::process::ExitCode {
    fn from(status: ExitStatus) -> Self {
        Self::from(match status {
            ExitStatus::Done => 0,
            ExitStatus::NothingMatched | ExitStatus::CheckFailed => 1,
            ExitStatus::Failed => 2,
        })
    }
}

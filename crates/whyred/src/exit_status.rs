//! Defines the exit status of a command.

/// The exit status of a command that returned no error.
pub(crate) enum ExitStatus {
    Done = 0,
    NothingMatched = 1,
    /// A part of the work failed, and the command has printed why.
    Failed = 2,
}

//! Defines how a job or a step ended, and the spellings that are accepted for each outcome.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A conclusion says how a job or a step ended, or that it is still running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Success,
    Failure,
    Cancelled,
    TimedOut,
    Skipped,
    Running,
    #[default]
    Unknown,
}

impl Conclusion {
    /// Lists every conclusion.
    pub const ALL: [Self; 7] =
        [Self::Success, Self::Failure, Self::Cancelled, Self::TimedOut, Self::Skipped, Self::Running, Self::Unknown];

    /// Returns the conclusion's name in JSON, in queries and on screen.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// Returns true if the job is known to have ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Unknown)
    }

    /// Returns true if the job failed or timed out. A cancelled job does not count.
    pub fn is_red(self) -> bool {
        matches!(self, Self::Failure | Self::TimedOut)
    }

    /// Returns true if the job passed, failed or timed out. A skipped or cancelled job says nothing about the code.
    pub fn has_outcome(self) -> bool {
        self == Self::Success || self.is_red()
    }

    /// Returns the words that parse as this conclusion. The first is its canonical name.
    fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Success => &["success", "successful", "succeeded", "passed", "passing", "pass", "ok", "green"],
            Self::Failure => &["failure", "failed", "failing", "fail", "red"],
            Self::Cancelled => &["cancelled", "canceled", "cancel", "aborted"],
            Self::TimedOut => &["timed_out", "timedout", "timeout"],
            Self::Skipped => &["skipped", "skip"],
            Self::Running => &["running", "in_progress"],
            Self::Unknown => &["unknown"],
        }
    }
}

impl FromStr for Conclusion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelling = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        Self::ALL.into_iter().find(|conclusion| conclusion.spellings().contains(&spelling.as_str())).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            format!("`{text}` is not a conclusion; use one of {names}")
        })
    }
}

impl fmt::Display for Conclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

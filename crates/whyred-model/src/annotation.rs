//! Defines annotations: the errors, warnings and notices that a CI system attaches to a job.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// An annotation is an error, warning or notice that the CI system or a test report attached to a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Annotation {
    pub level: Level,
    pub message: String,
    /// The source file that the message is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The line in that source file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

/// A level is the severity of an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Error,
    Warning,
    Notice,
}

impl Annotation {
    /// Builds an annotation from all its fields.
    pub fn new(level: Level, message: String, path: Option<String>, line: Option<u64>) -> Self {
        Self { level, message, path, line }
    }
}

impl Level {
    /// Lists every level, the most severe first.
    pub const ALL: [Self; 3] = [Self::Error, Self::Warning, Self::Notice];

    /// Returns the level's name in JSON, in queries and on screen.
    pub fn name(self) -> &'static str {
        self.marker().trim_matches(['#', '[', ']'])
    }

    /// Returns the tag with which the Actions runner starts a log line of this level.
    #[inline]
    pub fn marker(self) -> &'static str {
        match self {
            Self::Error => "##[error]",
            Self::Warning => "##[warning]",
            Self::Notice => "##[notice]",
        }
    }
}

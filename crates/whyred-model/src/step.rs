//! Defines the steps of a job.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Conclusion;

/// A step is a named part of a job, such as one command or action.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Step {
    pub name: String,
    pub conclusion: Conclusion,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i64>,
    /// The step's first and last line in the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lines: Option<[u64; 2]>,
}

impl Step {
    /// Builds a step whose exit code and lines in the log are unknown.
    pub fn new(name: &str, conclusion: Conclusion) -> Self {
        Self { name: name.to_owned(), conclusion, ..Self::default() }
    }

    /// Builds a step that starts at `line` of the log, and whose end and conclusion are not known yet.
    pub fn starting_at(name: &str, line: u64) -> Self {
        Self { lines: Some([line, line]), ..Self::new(name, Conclusion::Unknown) }
    }
}

//! Defines the metadata of a job's log. The text itself is stored apart, in chunks.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Digest;

/// This is the metadata of a job's log. The text is fetched separately.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Log {
    pub lines: u64,
    pub bytes: u64,
    /// True if the log has both the runner's opening lines and its closing lines.
    pub complete: bool,
    /// True if the log is a file as the CI system wrote it, and was not assembled from `gh` rows or step files.
    pub verbatim: bool,
    /// The digests under which the log's chunks of whole lines are stored, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore, value_type = Vec<String>)]
    pub chunks: Vec<Digest>,
    /// The continuation lines of multi-line errors, which carry no error marker of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore)]
    pub error_details: Vec<NumberedLine>,
    /// The numbers of the first few lines that are marked as errors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore)]
    pub first_errors: Vec<u64>,
}

/// A numbered line is a log line in its searchable form, with its position in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NumberedLine {
    /// The line's number, counting from 1.
    pub line: u64,
    pub text: String,
}

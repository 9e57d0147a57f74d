//! Evidence says why a verdict holds. Both the history of a job and known issues provide it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{JobId, VerdictKind};

/// The reason why one kind of verdict holds, or nearly holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    pub kind: VerdictKind,
    pub text: String,
    /// The job that proves the verdict.
    pub job: Option<JobId>,
    /// For a known issue, the saved query's name, link and remedy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    /// For a partial match, the faults that a known issue, or the failure on the base branch, does not account for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_covered: Vec<String>,
}

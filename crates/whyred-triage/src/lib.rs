//! Why a job failed, and what that means for its run and its history.
//!
//! Nothing here does I/O, and no result depends on the order in which jobs are handed in.

mod diagnosis;
mod explain;
mod flaky;
mod history;
mod known;
mod log_text;
mod names;
mod related;
mod rules;
mod verdict;
mod wording;

pub use diagnosis::{diagnose, may_have_failed};
pub use explain::{Cause, ExplainedJob, Failure, RunExplanation, Separator, explain};
pub use history::{History, Outline};
pub use known::{Coverage, FaultMatcher, KnownIssue};
pub use log_text::LogText;
pub use related::Related;
pub use rules::{RuleSpec, Rules};
pub use verdict::{Commit, Evidence, Verdict};
pub use wording::{count, number};

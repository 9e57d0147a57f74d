//! Explains failures: [`diagnose`] says why one job failed, [`explain`] groups the jobs of a run by failure, and
//! [`History`] says whether a failure is new.
//!
//! Nothing here does I/O, and no result depends on the order in which jobs are handed in.

mod diagnosis;
mod evidence;
mod explain;
mod flaky;
mod history;
mod known;
mod log_text;
mod names;
mod prefix;
mod related;
mod rules;
mod verdict;
mod wording;

pub use diagnosis::{diagnose, may_have_failed};
pub use evidence::Evidence;
pub use explain::{Cause, ExplainedJob, Failure, RunExplanation, Separator, causes, explain};
pub use flaky::FLAKY_WITHIN;
pub use history::{
    History, InMemoryTimelines, Outline, Outlines, SUSPECT_CONCLUSIONS, Timeline, TimelineId, Timelines,
};
pub use known::{Coverage, FaultMatcher, KnownIssue};
pub use log_text::LogText;
pub use related::Related;
pub use rules::{RuleSpec, Rules};
pub use verdict::{Commit, Verdict};
pub use wording::{count, number};

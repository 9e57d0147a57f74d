//! Explains failures: [`examine`] says why one job failed and how its tests fared, [`explain`] groups the jobs of a run
//! by failure, and [`History`] says whether a failure is new, whose fault it is and what has changed. [`TestHistory`]
//! follows each test over many jobs, and [`compare_logs`] finds the lines that set a failed log apart.
//!
//! Nothing here does I/O, and no result depends on the order in which jobs are handed in.

mod blame;
mod diagnosis;
mod evidence;
mod explain;
mod flaky;
mod history;
mod known;
mod line_diff;
mod log_text;
mod names;
mod pattern;
mod prefix;
mod related;
mod results;
mod rules;
mod sample;
mod streak;
mod test_history;
mod verdict;
mod versions;
mod wording;

pub use blame::{Attribution, Change, Ending, Episode, SIMULTANEOUS, TRUNK_NAMES};
pub use diagnosis::{Examination, examine, may_have_failed};
pub use evidence::Evidence;
pub use explain::{Cause, ExplainedJob, Failure, RunExplanation, Separator, causes, explain};
pub use flaky::FLAKY_WITHIN;
pub use history::{
    History, InMemoryTimelines, Outline, Outlines, SUSPECT_CONCLUSIONS, Timeline, TimelineId, Timelines,
};
pub use known::{Coverage, FaultMatcher, KnownIssue};
pub use line_diff::{ChangedLine, LineDiff, compare_logs};
pub use log_text::{LineMemo, LogText};
pub use related::Related;
pub use results::{is_spelling_of, may_have_tests};
pub use rules::{RuleSpec, Rules};
pub use sample::Doubts;
pub use streak::{Outcome, Streak};
pub use test_history::{BaseRecord, Contrast, TestHistory, TestHistoryBuilder, TestNo, TestRecord, TestRun, Troubles};
pub use verdict::{Commit, Verdict};
pub use wording::{count, number};

//! Defines the steps of a job.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::Conclusion;

/// The starts of the names of steps that GitHub's runner adds, and whose beginning a log does not show.
const WITHOUT_HEADING: [&str; 5] =
    ["Initialize containers", "Stop containers", "Set up runner", "Complete runner", "Pull ghcr.io/"];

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
    /// When the step started, as the CI system's API or else the log's timestamps say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started: Option<Timestamp>,
    /// The step's duration in seconds, from the same source.
    #[serde(default, skip_serializing_if = "Option::is_none", serialize_with = "serialize_number")]
    pub duration: Option<f64>,
}

/// Converts a number to JSON, with no decimal point if it is whole.
pub fn json_number(number: f64) -> serde_json::Value {
    let whole = number as i64;
    if whole as f64 == number && whole.abs_diff(0) < 1 << f64::MANTISSA_DIGITS { whole.into() } else { number.into() }
}

/// Serialises a number as [`json_number`] writes it.
pub fn serialize_number<S: Serializer>(number: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    number.map(json_number).serialize(serializer)
}

impl Step {
    /// Builds a step whose exit code and lines in the log are unknown.
    pub fn new(name: &str, conclusion: Conclusion) -> Self {
        Self { name: name.to_owned(), conclusion, ..Self::default() }
    }

    /// Sets the step's start, and its duration to the millisecond if its end is known.
    pub fn set_times(&mut self, start: Timestamp, end: Option<Timestamp>) {
        self.started = Some(start);
        self.duration =
            end.filter(|end| *end >= start).map(|end| end.duration_since(start).as_millis() as f64 / 1000.0);
    }

    fn was_stopped(&self) -> bool {
        self.conclusion.is_red() || self.conclusion == Conclusion::Cancelled
    }

    /// Returns true if nothing but its name tells this step from one that was found in a log.
    fn may_be(&self, in_log: &Self) -> bool {
        let is_clean_up = |step: &Self| step.name.starts_with("Post ");
        let has_no_heading = WITHOUT_HEADING.iter().any(|start| self.name.starts_with(start));
        !has_no_heading && !self.was_stopped() && !in_log.was_stopped() && is_clean_up(self) == is_clean_up(in_log)
    }

    /// Builds a step that starts at `line` of the log, and whose end and conclusion are not known yet.
    pub fn starting_at(name: &str, line: u64) -> Self {
        Self { lines: Some([line, line]), ..Self::new(name, Conclusion::Unknown) }
    }
}

/// Copies line ranges and missing exit codes to `steps` from the matching steps that were found in the log.
///
/// Steps are matched by name. A log names a step by its command, so names often differ. The remaining failed or
/// cancelled steps are therefore matched in order, if both lists have equally many. So are the others that lie between
/// two matched steps.
pub(crate) fn copy_line_ranges(steps: &mut [Step], log_steps: &[Step]) {
    let mut ran = Vec::from_iter(steps.iter_mut().filter(|step| step.conclusion != Conclusion::Skipped));
    // Each pair has the position of a step in `ran`, and that of its partner in `log_steps`.
    let mut pairs = Vec::new();
    let mut unmatched = Vec::from_iter(0..log_steps.len());
    let mut unnamed = Vec::new();
    for (position, step) in ran.iter().enumerate() {
        match unmatched.iter().position(|&in_log| log_steps[in_log].name == step.name) {
            Some(index) => pairs.push((position, unmatched.remove(index))),
            None => unnamed.push(position),
        }
    }
    unnamed.retain(|&position| ran[position].was_stopped());
    unmatched.retain(|&in_log| log_steps[in_log].was_stopped());
    if unnamed.len() == unmatched.len() {
        pairs.extend(unnamed.into_iter().zip(unmatched));
    }
    pairs.sort_unstable();
    if pairs.is_sorted_by_key(|&(_, in_log)| in_log) {
        let gaps = pairs.windows(2).map(|ends| (ends[0].0 + 1..ends[1].0, ends[0].1 + 1..ends[1].1));
        let are_alike = |(position, in_log): (usize, usize)| ran[position].may_be(&log_steps[in_log]);
        let fitting =
            gaps.filter(|(own, in_log)| own.len() == in_log.len() && own.clone().zip(in_log.clone()).all(are_alike));
        let in_gaps = Vec::from_iter(fitting.flat_map(|(own, in_log)| own.zip(in_log)));
        pairs.extend(in_gaps);
    }
    for (position, in_log) in pairs {
        ran[position].lines = log_steps[in_log].lines;
        ran[position].exit_code = ran[position].exit_code.or(log_steps[in_log].exit_code);
    }
}

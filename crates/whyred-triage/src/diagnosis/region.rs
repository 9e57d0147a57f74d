//! Finds the output of each failed step, by the markers of whichever CI system wrote the log.

use std::ops::Range;

use super::line::Line;
use super::parsed_log::ParsedLog;
use crate::rules::Role;

/// The output of one failed step, or of a part of the log that may hold a failure. Positions are line indexes.
pub(super) struct Region {
    pub(super) lines: Range<usize>,
    /// The line on which the CI system reports the failure.
    pub(super) ending: Option<usize>,
    /// True if a step is known to have failed here, so that its last lines are worth quoting whatever they say.
    pub(super) has_failed: bool,
}

/// Returns a region for each step that the log marks as failed. A section without such a marker is one region.
pub(super) fn find(parsed: &ParsedLog<'_>) -> Vec<Region> {
    let mut regions = Vec::new();
    for section in &parsed.sections {
        let found_before = regions.len();
        let mut start = section.lines.start;
        let mut cleanup = None;
        for index in section.lines.clone() {
            let line = &parsed.lines[index];
            if line.starts_step() {
                start = index;
                cleanup = None;
            } else if line.role() == Some(Role::Cleanup) {
                cleanup = cleanup.or(Some(index));
            } else if line.role() == Some(Role::StepFailure) {
                let lines = start..cleanup.take().unwrap_or(index);
                regions.push(Region { lines, ending: Some(index), has_failed: true });
                start = index + 1;
            }
        }
        if regions.len() == found_before {
            let end = if section.has_failed { section.lines.end } else { cleanup.unwrap_or(section.lines.end) };
            let lines = section.lines.start..end;
            // The CI system may give its own reason for the failure after the clean-up.
            let notice = (lines.end..section.lines.end).rfind(|&index| is_notice(&parsed.lines[index]));
            regions.push(Region { lines, ending: None, has_failed: section.has_failed });
            if let Some(index) = notice {
                regions.push(Region { lines: index..index + 1, ending: None, has_failed: true });
            }
        }
    }
    regions
}

/// Returns true for an error that the CI system itself printed.
fn is_notice(line: &Line<'_>) -> bool {
    line.fault_priority().is_some() && line.rule.is_some_and(|rule| ["ci", "gitlab"].contains(&rule.tool()))
}

/// Reads the exit code from the line on which the CI system reports a step's failure.
pub(super) fn exit_code(ending: &Line<'_>) -> Option<i64> {
    ending.rule?.pattern.group(ending.body(), "code")?.parse().ok()
}

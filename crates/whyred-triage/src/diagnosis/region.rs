//! Finds the output of each failed step, by the markers of whichever CI system wrote the log.

use std::ops::Range;

use super::transcript::{Line, Transcript};
use crate::rules::Role;

pub(super) struct Region {
    pub(super) lines: Range<usize>,
    /// The line on which the CI system reports the failure.
    pub(super) ending: Option<usize>,
    /// A step is known to have failed here, so its last lines are worth showing whatever they say.
    pub(super) has_failed: bool,
}

pub(super) fn find(transcript: &Transcript<'_>) -> Vec<Region> {
    let mut regions = Vec::new();
    for stretch in &transcript.stretches {
        let found_before = regions.len();
        let (mut start, mut cleanup) = (stretch.lines.start, None);
        for index in stretch.lines.clone() {
            let line = &transcript.lines[index];
            match line.role() {
                _ if line.starts_step() => (start, cleanup) = (index, None),
                Some(Role::Cleanup) => cleanup = cleanup.or(Some(index)),
                Some(Role::StepFailure) => {
                    let lines = start..cleanup.take().unwrap_or(index);
                    regions.push(Region { lines, ending: Some(index), has_failed: true });
                    start = index + 1;
                }
                _ => {}
            }
        }
        if regions.len() == found_before {
            let lines = stretch.lines.start..cleanup.filter(|_| !stretch.has_failed).unwrap_or(stretch.lines.end);
            // The CI system may give its own reason for the failure after the clean-up.
            let notice = (lines.end..stretch.lines.end).rfind(|&index| is_notice(&transcript.lines[index]));
            regions.push(Region { lines, ending: None, has_failed: stretch.has_failed });
            regions.extend(notice.map(|index| Region { lines: index..index + 1, ending: None, has_failed: true }));
        }
    }
    regions
}

fn is_notice(line: &Line<'_>) -> bool {
    line.fault_priority().is_some() && line.rule.is_some_and(|rule| ["ci", "gitlab"].contains(&rule.tool()))
}

pub(super) fn exit_code(ending: &Line<'_>) -> Option<i64> {
    ending.rule?.pattern.group(ending.body(), "code")?.parse().ok()
}

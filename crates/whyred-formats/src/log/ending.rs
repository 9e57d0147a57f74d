//! Finds a job's conclusion in the last lines of its log, for CI systems other than GitHub's.

use whyred_model::Conclusion::{self, Cancelled, Failure, Skipped, Success, TimedOut};
use whyred_model::line;

/// This many lines are searched, since a system may print a line or two after its conclusion.
pub(super) const LAST_LINES: usize = 4;

/// Lists the prefixes of the closing lines of Jenkins, GitLab, Travis, and act (Forgejo and Gitea). The first match
/// wins.
const ENDINGS: [(&str, Conclusion); 14] = [
    ("Finished: SUCCESS", Success),
    ("Finished: FAILURE", Failure),
    ("Finished: UNSTABLE", Failure),
    ("Finished: ABORTED", Cancelled),
    ("Finished: NOT_BUILT", Skipped),
    ("Job succeeded", Success),
    ("ERROR: Job failed: canceled", Cancelled),
    ("ERROR: Job failed: execution took longer", TimedOut),
    ("ERROR: Job failed", Failure),
    ("Done. Your build exited with 0.", Success),
    ("Done. Your build exited with ", Failure),
    ("Your build has been stopped.", Failure),
    ("🏁  Job succeeded", Success),
    ("🏁  Job failed", Failure),
];

/// Jenkins aborts a build that runs out of time, and says so just before its closing line.
const TIMEOUT_NOTICES: [&str; 2] = ["Timeout has been exceeded", "Build timed out (after "];

/// Iterates over the last [`LAST_LINES`] lines of `raw` that are not blank, in reverse order.
pub(super) fn last_lines(raw: &[u8]) -> impl Iterator<Item = &[u8]> {
    raw.split_inclusive(|&byte| byte == b'\n').rev().filter(|line| !line.trim_ascii().is_empty()).take(LAST_LINES)
}

/// Returns the conclusion that a log states in its last lines. `raw` is the end of the log.
pub(super) fn conclusion(raw: &[u8]) -> Option<Conclusion> {
    let last_lines = Vec::from_iter(last_lines(raw).map(line::clean));
    let stated = last_lines.iter().find_map(|text| {
        let mut shown = text.rsplit('\r').next().unwrap_or_default();
        // On a command line, act puts `[workflow/job] ` in front.
        if shown.starts_with('[')
            && let Some(flag) = shown.find('🏁')
        {
            shown = &shown[flag..];
        }
        ENDINGS.iter().find(|(start, _)| shown.starts_with(start)).map(|&(_, conclusion)| conclusion)
    })?;
    let has_timed_out = last_lines.iter().any(|text| TIMEOUT_NOTICES.iter().any(|notice| text.starts_with(notice)));
    Some(if stated == Cancelled && has_timed_out { TimedOut } else { stated })
}

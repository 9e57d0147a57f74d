//! How other CI systems than GitHub's say, in a log's last lines, that its job ended.

use whyred_model::Conclusion::{self, Cancelled, Failure, Skipped, Success, TimedOut};
use whyred_model::line;

/// A system may still print a line or two after its verdict.
pub(super) const LAST_LINES: usize = 4;

/// How a line starts, the more specific first: of Jenkins, GitLab, Travis, and act with Forgejo and Gitea.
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

/// The last few lines that are not blank, the last first.
pub(super) fn last_lines(raw: &[u8]) -> impl Iterator<Item = &[u8]> {
    raw.split_inclusive(|&byte| byte == b'\n').rev().filter(|line| !line.trim_ascii().is_empty()).take(LAST_LINES)
}

/// `raw` is the end of a log.
pub(super) fn conclusion(raw: &[u8]) -> Option<Conclusion> {
    let last_lines = Vec::from_iter(last_lines(raw).map(line::clean));
    let stated = last_lines.iter().find_map(|text| {
        let shown = text.rsplit('\r').next().unwrap_or_default();
        // On a command line, act puts `[workflow/job] ` in front.
        let shown = shown.find('🏁').filter(|_| shown.starts_with('[')).map_or(shown, |flag| &shown[flag..]);
        ENDINGS.iter().find(|(start, _)| shown.starts_with(start)).map(|&(_, conclusion)| conclusion)
    })?;
    let has_timed_out = last_lines.iter().any(|text| TIMEOUT_NOTICES.iter().any(|notice| text.starts_with(notice)));
    Some(if stated == Cancelled && has_timed_out { TimedOut } else { stated })
}

//! Cleans pasted text as log lines are cleaned.

use whyred_model::line::{self, RawLine};

/// The lines of `text` that have something to say, without prefixes, escapes and outer space.
pub(crate) fn clean_lines(text: &str) -> Vec<String> {
    // Only a time or gh's own placeholder proves that two tabs are gh's columns and not the log's.
    let mut known_jobs = Vec::new();
    let clean = |row| {
        let content = match line::gh_columns(row) {
            Some((job, step, rest))
                if RawLine::parse(rest).stamp.is_some()
                    || step == line::GH_UNKNOWN_STEP
                    || known_jobs.contains(&job) =>
            {
                if RawLine::parse(job).stamp.is_some() {
                    row
                } else {
                    known_jobs.push(job);
                    rest
                }
            }
            _ => row,
        };
        line::clean(content.trim_ascii_start()).trim().to_owned()
    };
    line::split(text.as_bytes()).map(clean).filter(|line| !line.is_empty()).collect()
}

/// What is left of a row whose two leading columns may be `gh`'s, though no time follows them.
pub fn without_gh_columns(text: &str) -> Option<&str> {
    let (job, _, rest) = line::gh_columns(text.as_bytes())?;
    let rest = str::from_utf8(rest).ok()?;
    (RawLine::parse(job).stamp.is_none() && !job.contains(&b'\n') && !rest.trim().is_empty()).then_some(rest)
}

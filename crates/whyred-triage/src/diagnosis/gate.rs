//! Recognises a gate job by its text. A gate job does no work itself, and fails because of the results of other jobs.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::Job;

use super::line::Line;
use super::region::Region;

/// A job that runs longer than this is doing work of its own.
const MAX_SECONDS: u32 = 120;
/// A step that prints more than this is doing work of its own.
const MAX_OUTPUT_LINES: usize = 80;

/// Matches a script that tests `needs.*.result`, after the runner has substituted the values.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let source = r#"["' ](failure|cancelled)["']? *(==?|!=|-eq|-ne) *["']?(success|failure|cancelled|skipped)|Run re-actors/alls-green"#;
    Regex::new(source).expect("valid")
});
/// Matches a job's result in a step's environment or inputs. A step that sends a notification has such a result too.
static INPUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u:result|status)[A-Za-z_]*\\?"?[:=] *\\?["']?(failure|cancelled)(?-u:\b)"#).expect("valid")
});
/// Matches an error message that may be about the results of other jobs.
static ABOUT_RESULTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\b(jobs?|checks?|legs?|results?|failure|cancell?ed|succe(ed|ss))\b|\bfailed[ .!]*$")
        .expect("valid")
});
/// Matches output that says that other jobs failed.
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\b(failing|failed|cancell?ed) jobs?( on \w+)?:|\b(following|these)( [\w-]+)? jobs? (have |has |were |was )?(failed|cancell?ed|did not)|\bjobs? (have |has )?failed or (were |was )?cancell?ed|\b(one or more|some|required|needed|dependent|upstream)( [\w-]+){0,3} (jobs?|legs|checks) (have |has |were |was )?(failed|cancell?ed|did not|not succe)";
    Regex::new(source).expect("valid")
});

/// Returns true if the job only reports on other jobs. `region` is its first failed step, and `error` is the text of
/// its primary error.
pub(super) fn is_gate(job: &Job, lines: &[Line<'_>], region: &Region, error: Option<&str>) -> bool {
    let own = &lines[region.lines.clone()];
    // A script can also test the outcome of an earlier step of its own job.
    let first_error = job.log.as_ref().and_then(|log| log.first_errors.first());
    let follows_error = first_error.zip(own.first()).is_some_and(|(&error, first)| error < first.number);
    let is_small = job.summary.duration.is_none_or(|seconds| seconds <= MAX_SECONDS)
        && own.iter().filter(|line| line.is_output()).count() <= MAX_OUTPUT_LINES;
    let has_own_error = error.is_some_and(|error| !ABOUT_RESULTS.is_match(error));
    let is_about_other_jobs = |line: &Line<'_>| {
        if line.is_echo {
            COMPARISON.is_match(&line.text) || (INPUT.is_match(&line.text) && !has_own_error)
        } else {
            REPORT.is_match(&line.text)
        }
    };
    is_small && !follows_error && own.iter().any(is_about_other_jobs)
}

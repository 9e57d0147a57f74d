//! Recognises a gate job by its own text: it does no work, and fails on the results of others.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::Job;

use super::region::Region;
use super::transcript::Line;

const MAX_SECONDS: u32 = 120;
const MAX_OUTPUT_LINES: usize = 80;

/// `needs.*.result`, as the runner has put it into the script.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    let source = r#"["' ](failure|cancelled)["']? *(==?|!=|-eq|-ne) *["']?(success|failure|cancelled|skipped)|Run re-actors/alls-green"#;
    Regex::new(source).expect("valid")
});
/// The same in its environment or inputs, where a step that sends a notification has it too.
static INPUT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?i-u:result|status)[A-Za-z_]*\\?"?[:=] *\\?["']?(failure|cancelled)(?-u:\b)"#).expect("valid")
});
static ABOUT_RESULTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)\b(jobs?|checks?|legs?|results?|failure|cancell?ed|succe(ed|ss))\b|\bfailed[ .!]*$")
        .expect("valid")
});
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\b(failing|failed|cancell?ed) jobs?( on \w+)?:|\b(following|these)( [\w-]+)? jobs? (have |has |were |was )?(failed|cancell?ed|did not)|\bjobs? (have |has )?failed or (were |was )?cancell?ed|\b(one or more|some|required|needed|dependent|upstream)( [\w-]+){0,3} (jobs?|legs|checks) (have |has |were |was )?(failed|cancell?ed|did not|not succe)";
    Regex::new(source).expect("valid")
});

/// `region` is the first that failed, and `complaint` is the job's telling line.
pub(super) fn is_gate(job: &Job, lines: &[Line<'_>], region: &Region, complaint: Option<&str>) -> bool {
    let own = &lines[region.lines.clone()];
    // A script can also test the outcome of an earlier step of its own job.
    let first_error = job.log.as_ref().and_then(|log| log.first_errors.first());
    let follows_error = first_error.zip(own.first()).is_some_and(|(&error, first)| error < first.number);
    let is_small = job.summary.duration.is_none_or(|seconds| seconds <= MAX_SECONDS)
        && own.iter().filter(|line| line.is_output()).count() <= MAX_OUTPUT_LINES;
    let has_own_trouble = complaint.is_some_and(|complaint| !ABOUT_RESULTS.is_match(complaint));
    let tells = |line: &Line<'_>| match line.is_echo {
        true => COMPARISON.is_match(&line.text) || (INPUT.is_match(&line.text) && !has_own_trouble),
        false => REPORT.is_match(&line.text),
    };
    is_small && !follows_error && own.iter().any(tells)
}

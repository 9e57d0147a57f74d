//! Recognises a gate job by its own text: it does no work, and fails on the results of others.

use std::sync::LazyLock;

use regex::Regex;
use whyred_model::Job;

use super::region::Region;
use super::transcript::Line;

const MAX_SECONDS: u32 = 120;
const MAX_OUTPUT_LINES: usize = 80;

/// `needs.*.result`, as the runner has put it into the script or its environment.
static RESULT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r#"["' ](failure|cancelled)["']? *(==?|!=|-eq|-ne) *["']?(success|failure|cancelled|skipped)|(?i-u:result|status)[A-Za-z_]*\\?"?[:=] *\\?["']?(failure|cancelled)(?-u:\b)|Run re-actors/alls-green"#;
    Regex::new(source).expect("valid")
});
static REPORT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?i-u)\b(failing|failed|cancell?ed) jobs?( on \w+)?:|\bjobs? (have |has |were |was )?(failed|cancell?ed|did not (succeed|pass))(:| or )|\b(one or more|some|required|needed|dependent|upstream)( [\w-]+){0,3} (jobs?|legs|checks) (have |has |were |was )?(failed|cancell?ed|did not|not succe)";
    Regex::new(source).expect("valid")
});

/// `region` is the first that failed.
pub(super) fn is_gate(job: &Job, lines: &[Line<'_>], region: &Region) -> bool {
    let own = &lines[region.lines.clone()];
    // A script can also test the outcome of an earlier step of its own job.
    let first_error = job.log.as_ref().and_then(|log| log.first_errors.first());
    let follows_error = first_error.zip(own.first()).is_some_and(|(&error, first)| error < first.number);
    let is_small = job.summary.duration.is_none_or(|seconds| seconds <= MAX_SECONDS)
        && own.iter().filter(|line| line.is_output()).count() <= MAX_OUTPUT_LINES;
    let tells = |line: &Line<'_>| if line.is_echo { &RESULT } else { &REPORT }.is_match(&line.text);
    is_small && !follows_error && own.iter().any(tells)
}

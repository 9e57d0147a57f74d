//! Marks what a script prints after its failure, while it cleans up or dumps logs. Errors there are not the cause.

use std::sync::LazyLock;

use regex::Regex;

use super::block::MAX_CONTEXT;
use super::line::Line;
use crate::rules::Role;
use crate::rules::priority::{DIAGNOSTIC, STRONG_KEYWORD};

/// Matches a traced command, a group or a banner whose name says that it cleans up or reports.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"^(\++ |\$ |##\[group\]|::group::|[=*#>-]{2,} ?[A-Za-z ]*)";
    let purpose = r"clean[ _-]?up|tear[ _-]?down|epilogue|on[_-](exit|err(or)?|fail(ure)?)|at_?exit|show-stats|cache[ _-](report|stat\w+)|(dump|collect|print|gather|upload)(ing)?[ _-](\w+[ _-])?(logs?|stat\w+|artifacts?|diagnostics)|(docker|compose|kubectl) (logs|describe|down)";
    Regex::new(&format!(r"(?i-u){start}([ -~]*[ _/-])?({purpose})")).expect("valid")
});

/// Sets `is_post_failure` on the lines of one step that follow a clean-up heading which closely follows an error.
pub(super) fn mark(lines: &mut [Line<'_>]) {
    let mut output_since_error = None;
    let mut is_post_failure = false;
    for line in lines {
        if line.starts_step() || line.is_passed_test() || matches!(line.role(), Some(Role::StepFailure | Role::Retry)) {
            output_since_error = None;
            is_post_failure = false;
        }
        is_post_failure =
            is_post_failure || (output_since_error.is_some() && !line.is_echo && HEADING.is_match(line.body()));
        // A tool's diagnostic counts in full, whatever the heading above it says.
        line.is_post_failure = is_post_failure && line.fault_priority() < Some(DIAGNOSTIC);
        if line.fault_priority() >= Some(STRONG_KEYWORD) {
            output_since_error = Some(0);
        } else if line.is_output() && line.indent() == 0 {
            output_since_error = output_since_error.map(|count| count + 1).filter(|&count| count <= MAX_CONTEXT);
        }
    }
}

//! One line of a job's text, with its rule and the flags that the diagnosis sets on it.

use whyred_model::{Class, Level};

use crate::prefix;
use crate::rules::priority::KNOWN_MESSAGE;
use crate::rules::{Role, Rule};

/// Lines are cut to this length, so no rule looks further and no excerpt shows more.
const MAX_LINE_BYTES: usize = 2000;
/// This much of the end of a longer line is searched for a signal.
const END_BYTES: usize = 80;
/// The text with which GitHub's runner opens a step.
pub(super) const STEP_HEADING: &str = "##[group]Run ";

/// A line of a log or of an annotation. `'r` is the lifetime of the rule table.
pub(super) struct Line<'r> {
    /// The line's number in its source, counted from 1.
    pub(super) number: u64,
    pub(super) text: String,
    /// The offset in `text` at which the tool's own output starts, after any prefix.
    pub(super) body_start: usize,
    /// True if the runner marked the line as an error, or if the line starts an error annotation.
    pub(super) is_marked: bool,
    /// The matching rule of the highest priority.
    pub(super) rule: Option<&'r Rule>,
    /// True if the runner printed the line to show the script that it is about to run.
    pub(super) is_echo: bool,
    /// True if a passing job prints the line too.
    pub(super) is_in_baseline: bool,
    /// True if the line comes from a command that cleans up or reports after the step's failure.
    pub(super) is_post_failure: bool,
    /// True if the job also prints the line after other faults.
    pub(super) is_boilerplate: bool,
}

impl Line<'_> {
    /// Builds a line that has no rule yet. `starts_annotation` marks it as an error even without the runner's marker.
    pub(super) fn new(number: u64, text: &str, starts_annotation: bool) -> Self {
        let (whole, text) = (text.trim_ascii_end(), normalize(text));
        // A build tool quotes a command of any length, and then says which signal ended it.
        let end = &whole[whole.ceil_char_boundary(whole.len().saturating_sub(END_BYTES))..];
        let signal =
            Some(end).filter(|_| whole.len() > MAX_LINE_BYTES + END_BYTES).and_then(|end| end.rfind(" (signal: "));
        let text = signal.map_or_else(|| text.to_owned(), |start| format!("{text} …{}", &end[start..]));
        Self {
            number,
            body_start: text.len() - prefix::body(&text).len(),
            is_marked: starts_annotation || text.starts_with(Level::Error.marker()),
            text,
            rule: None,
            is_echo: false,
            is_in_baseline: false,
            is_post_failure: false,
            is_boilerplate: false,
        }
    }

    /// Returns the tool's own output: the text without its error marker and its prefix. Rules match against this.
    pub(super) fn body(&self) -> &str {
        &self.text[self.body_start..]
    }

    /// Returns the width of the body's indentation, counting a tab as four.
    pub(super) fn indent(&self) -> usize {
        self.body().bytes().take_while(u8::is_ascii_whitespace).map(|byte| if byte == b'\t' { 4 } else { 1 }).sum()
    }

    /// Returns true if the body has only white space.
    pub(super) fn is_blank(&self) -> bool {
        self.body().trim_ascii().is_empty()
    }

    /// Returns the role of the line's rule. A line of an echoed script is always noise.
    pub(super) fn role(&self) -> Option<Role> {
        if self.is_echo { Some(Role::Noise) } else { self.rule.map(|rule| rule.spec.role) }
    }

    /// Returns true for output that can be evidence: it is not blank, not in the baseline, and has no role but `fault`.
    pub(super) fn is_output(&self) -> bool {
        !self.is_blank() && !self.is_in_baseline && matches!(self.role(), None | Some(Role::Fault))
    }

    /// Returns the priority of the line's rule, if that rule takes the line for a fault.
    pub(super) fn fault_priority(&self) -> Option<u8> {
        self.rule.filter(|_| self.role() == Some(Role::Fault)).map(|rule| rule.spec.priority)
    }

    /// Returns true for a warning that no passing job prints.
    pub(super) fn is_warning(&self) -> bool {
        !self.is_in_baseline && !self.is_echo && self.rule.is_some_and(|rule| rule.spec.name == "general/warning")
    }

    /// Returns true if the line reports a test that passed.
    pub(super) fn is_passed_test(&self) -> bool {
        self.rule.is_some_and(|rule| (rule.spec.role, rule.spec.class) == (Role::Noise, Class::Test))
    }

    /// Returns true if the CI system starts a step on this line.
    pub(super) fn starts_step(&self) -> bool {
        self.role() == Some(Role::StepStart) || (self.is_echo && self.text.starts_with(STEP_HEADING))
    }
}

/// Returns true for a keyword match that says that something is wrong but not what, such as `FAIL` or `build failed`.
pub(super) fn is_vague(line: &Line<'_>) -> bool {
    let words: Vec<&str> =
        line.body().split_whitespace().filter(|word| word.contains(char::is_alphabetic)).take(6).collect();
    let ends_in_failure = words.last().is_some_and(|word| word.to_lowercase().starts_with("fail"));
    let max_words = if ends_in_failure { 5 } else { 1 };
    line.rule.is_some_and(|rule| rule.spec.priority < KNOWN_MESSAGE) && words.len() <= max_words
}

/// Returns the part of a line that is diagnosed: its visible text, cut to a maximum length and trimmed at the end.
pub(crate) fn normalize(text: &str) -> &str {
    // Travis and GitLab hide their markers behind a CR.
    let is_marker = text.starts_with("travis_") || text.starts_with("section_");
    // GitLab's closing message can share its line with the end of a section.
    let has_message = text.starts_with("section_end:") && !text.contains("section_start:");
    let text = if is_marker && !has_message { text } else { visible(text) };
    text[..text.floor_char_boundary(MAX_LINE_BYTES)].trim_ascii_end()
}

/// Returns what a terminal shows of a line, which is the last part that a carriage return did not overwrite.
pub(super) fn visible(text: &str) -> &str {
    if memchr::memchr(b'\r', text.as_bytes()).is_none() {
        return if text.trim_ascii().is_empty() { "" } else { text };
    }
    text.rsplit('\r').find(|part| !part.trim_ascii().is_empty()).unwrap_or_default()
}

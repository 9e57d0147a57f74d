//! Follows the headings above indented tests, as Jest and Mocha print them.

/// A heading is indented by this many spaces for each level.
const INDENT: usize = 2;
const MAX_LEVELS: usize = 12;
const MAX_HEADING_BYTES: usize = 300;

/// The latest line at each level of indentation that could be the name of a suite.
#[derive(Default)]
pub(super) struct Headings {
    levels: [String; MAX_LEVELS],
    /// True if the last line opened or continued a value that a test printed, as `console.log` prints an object.
    is_in_value: bool,
}

impl Headings {
    /// Takes note of a line that no runner's pattern has matched.
    pub(super) fn observe(&mut self, line: &str) {
        let follows_value = std::mem::replace(&mut self.is_in_value, line.ends_with(['{', '[', ',']));
        if !line.starts_with("  ") || follows_value || self.is_in_value || line.len() > MAX_HEADING_BYTES {
            return;
        }
        let text = line.trim_start_matches(' ');
        let indent = line.len() - text.len();
        let is_other_output = text.starts_with("at ") || text.starts_with("- ") || text.starts_with(['}', ']']);
        if indent.is_multiple_of(INDENT)
            && !is_other_output
            && let Some(heading) = self.levels.get_mut(indent / INDENT - 1)
        {
            text.clone_into(heading);
        }
    }

    /// Returns the full name of a test whose line has this indentation.
    pub(super) fn full_name(&self, name: &str, indent: usize) -> String {
        let suites = self.levels.iter().take((indent / INDENT).saturating_sub(1));
        whyred_model::clean_test_name(&suites.map(String::as_str).chain([name]).collect::<Vec<_>>().join(" "))
    }
}

//! Finds the parts of a failed step in which an error need not be a fault of its own.

use std::ops::Range;

use whyred_model::Class;

use super::line::Line;
use super::region::Region;
use crate::rules::priority::STRONG_KEYWORD;

/// These exceptions, when raised while another is being handled, are bugs in the handler and so faults of their own.
const BUGS: [&str; 7] =
    ["AttributeError", "ImportError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError"];

/// The structure of a failed step, as ranges of line indexes.
pub(super) struct Layout {
    pub(super) lines: Range<usize>,
    /// The lines from a test runner's first result to its last.
    pub(super) test_run: Range<usize>,
    /// The lines of each chain of Python exceptions in which one led to the next.
    pub(super) exception_chains: Vec<Range<usize>>,
}

impl Layout {
    /// Finds the test run and the exception chains in `region`.
    pub(super) fn new(lines: &[Line<'_>], region: &Region) -> Self {
        Self {
            lines: region.lines.clone(),
            test_run: test_run(lines, region),
            exception_chains: exception_chains(lines, region),
        }
    }
}

/// Finds the step's test run. Errors within it are often printed on purpose, and the runner says which tests failed.
fn test_run(lines: &[Line<'_>], region: &Region) -> Range<usize> {
    let is_result = |&index: &usize| {
        lines[index].rule.is_some_and(|rule| rule.spec.class == Class::Test && rule.spec.priority >= STRONG_KEYWORD)
    };
    let mut results = region.lines.clone().filter(is_result);
    let first = results.next().unwrap_or_default();
    first..results.next_back().unwrap_or(first)
}

fn exception_chains(lines: &[Line<'_>], region: &Region) -> Vec<Range<usize>> {
    let is_of = |index: usize, name: &str| lines[index].rule.is_some_and(|rule| rule.spec.name == name);
    let mut chains: Vec<Range<usize>> = Vec::new();
    let mut traceback = region.lines.start;
    for index in region.lines.clone() {
        if is_of(index, "python/traceback") {
            traceback = index;
        } else if is_of(index, "python/chain") {
            // The next exception is the first line after its traceback that is indented no further than this line.
            let is_exception = |&later: &usize| {
                !lines[later].is_blank()
                    && lines[later].indent() <= lines[index].indent()
                    && !is_of(later, "python/traceback")
            };
            let end = (index + 1..region.lines.end).find(is_exception).unwrap_or(index) + 1;
            let is_bug = BUGS.iter().any(|bug| lines[end - 1].body().trim_start().starts_with(bug));
            if is_bug {
                continue;
            }
            match chains.last_mut() {
                Some(chain) if chain.contains(&traceback) => chain.end = end,
                _ => chains.push(traceback..end),
            }
        }
    }
    chains
}

//! Finds the parts of a failed step in which an error need not be a fault of its own.

use std::ops::Range;

use whyred_model::Class;

use super::finding::LOUD;
use super::region::Region;
use super::transcript::Line;

/// One of these, raised while another exception is handled, is a bug in the handler and no consequence.
const BUGS: [&str; 7] =
    ["AttributeError", "ImportError", "IndexError", "KeyError", "NameError", "TypeError", "UnboundLocalError"];

pub(super) struct Layout {
    pub(super) lines: Range<usize>,
    pub(super) test_run: Range<usize>,
    /// Each run of Python exceptions of which one led to the next.
    pub(super) exception_chains: Vec<Range<usize>>,
}

impl Layout {
    pub(super) fn new(lines: &[Line<'_>], region: &Region) -> Self {
        Self {
            lines: region.lines.clone(),
            test_run: test_run(lines, region),
            exception_chains: exception_chains(lines, region),
        }
    }
}

/// The lines from a test runner's first result to its last. Tests print errors on purpose, and the runner says which failed.
fn test_run(lines: &[Line<'_>], region: &Region) -> Range<usize> {
    let is_result = |&index: &usize| {
        lines[index].rule.is_some_and(|rule| rule.spec.class == Class::Test && rule.spec.priority >= LOUD)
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
            match chains.last_mut() {
                _ if is_bug => {}
                Some(chain) if chain.contains(&traceback) => chain.end = end,
                _ => chains.push(traceback..end),
            }
        }
    }
    chains
}

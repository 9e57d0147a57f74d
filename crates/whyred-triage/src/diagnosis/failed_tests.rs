//! Extracts the names of failed tests from a log, and compares names that test runners spell differently.

use indexmap::{IndexMap, IndexSet};

use super::block::Block;
use super::line::Line;
use super::region::Region;
use crate::rules::Rule;

/// The most failed tests that are listed for one job.
pub(super) const MAX_TESTS: usize = 20_000;

/// Returns the distinct names of the tests that failed in `regions`.
pub(super) fn names(lines: &[Line<'_>], regions: &[Region]) -> Vec<String> {
    let mut names: IndexSet<String> = IndexSet::new();
    for region in regions {
        let mut by_rule: IndexMap<&str, (&Rule, IndexSet<String>)> = IndexMap::new();
        for index in region.lines.clone().filter(|&index| lines[index].is_output()) {
            let Some(rule) = lines[index].rule.filter(|rule| rule.names_tests()) else { continue };
            let (_, list) = by_rule.entry(&rule.spec.name).or_insert_with(|| (rule, IndexSet::new()));
            if list.len() < MAX_TESTS {
                let in_line = rule.pattern.group(lines[index].body(), "test").map(str::to_owned);
                let name = in_line.or_else(|| Block::new(lines, &region.lines, index, rule).test);
                list.extend(name.filter(|name| !name.is_empty()));
            }
        }
        // A runner lists a test several times in different spellings. Its fullest list counts.
        let fullness = |list: &IndexSet<String>| (list.len(), list.iter().map(String::len).sum::<usize>());
        let mut by_tool: IndexMap<&str, IndexSet<String>> = IndexMap::new();
        for (rule, list) in by_rule.into_values() {
            let fullest = by_tool.entry(rule.tool()).or_default();
            if fullness(&list) > fullness(fullest) {
                *fullest = list;
            }
        }
        names.extend(by_tool.into_values().flatten());
    }
    without_parents(names.into_iter().collect())
}

/// Drops each test that has a subtest among the names, since Go reports a test as failed if one of its subtests did.
pub(super) fn without_parents(names: Vec<String>) -> Vec<String> {
    let parents: IndexSet<&str> = names.iter().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
    names.iter().filter(|name| !parents.contains(name.as_str())).take(MAX_TESTS).cloned().collect()
}

/// Returns true if `name` is a Go subtest of `parent`, as `TestA/b` is of `TestA`.
pub(super) fn is_subtest(name: &str, parent: &str) -> bool {
    name.strip_prefix(parent).is_some_and(|rest| rest.starts_with('/'))
}

/// Splits a test's name into words, dropping the separators in which test runners differ.
pub(crate) fn name_parts(name: &str) -> Vec<&str> {
    name.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|part| !part.is_empty()).collect()
}

//! The names of a job's failed tests.

use indexmap::{IndexMap, IndexSet};

use super::region::Region;
use super::transcript::Line;
use crate::rules::Rule;

pub(super) const MAX_TESTS: usize = 20_000;

pub(super) fn names(lines: &[Line<'_>], regions: &[Region]) -> Vec<String> {
    let mut names: IndexSet<&str> = IndexSet::new();
    for region in regions {
        let mut by_rule: IndexMap<&str, (&Rule, IndexSet<&str>)> = IndexMap::new();
        for line in lines[region.lines.clone()].iter().filter(|line| line.is_output()) {
            let Some(rule) = line.rule.filter(|rule| rule.names_tests()) else { continue };
            let (_, list) = by_rule.entry(&rule.spec.name).or_insert_with(|| (rule, IndexSet::new()));
            if list.len() < MAX_TESTS {
                list.extend(rule.pattern.group(line.body(), "test").filter(|name| !name.is_empty()));
            }
        }
        // A runner lists a test several times in different spellings. Its fullest list counts.
        let fullness = |list: &IndexSet<&str>| (list.len(), list.iter().map(|name| name.len()).sum::<usize>());
        let mut by_tool: IndexMap<&str, IndexSet<&str>> = IndexMap::new();
        for (rule, list) in by_rule.into_values() {
            let fullest = by_tool.entry(rule.tool()).or_default();
            if fullness(&list) > fullness(fullest) {
                *fullest = list;
            }
        }
        names.extend(by_tool.into_values().flatten());
    }
    names.into_iter().take(MAX_TESTS).map(str::to_owned).collect()
}

//! Finds the runner that printed a line. Every line of every log is looked up, so all built-in patterns are one lazy
//! DFA, which gives up on most lines within a few bytes. A pattern's own regex is compiled once a line needs its groups.

use std::sync::OnceLock;

use object_pool::{Pool, Reusable};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::{Anchored, Input};
use serde::Deserialize;
use whyred_model::TestOutcome;

use super::groups::{self, GroupCache, Groups, Place};
use super::runner::{Event, Kind, LineSpec, Runner};
use crate::pattern::{Pattern, anchored_dfa};

/// The source of the built-in runners.
pub(crate) const RUNNERS: &str = include_str!("../../rules/runners.toml");

/// All runners in force. It can be shared between threads.
pub(crate) struct RunnerTable {
    pub(super) runners: Vec<Runner>,
    /// The lines that the DFA finds, by its number for their patterns.
    anchored: Vec<LineRule>,
    /// The lines of the user's rules, which can match anywhere in a line and come first.
    own: Vec<LineRule>,
    /// For each runner, the lines that are only tried during its sessions.
    in_session: Vec<Vec<LineRule>>,
    dfa: DFA,
    caches: Pool<(Cache, GroupCache)>,
}

/// The regex of one line of one runner.
struct LineRule {
    runner: usize,
    line: usize,
    pattern: Pattern,
    /// The name of each group of the pattern, which is empty for a group without one.
    group_names: OnceLock<Vec<String>>,
}

/// Looks lines up in a [`RunnerTable`], on one thread.
pub(crate) struct Classifier<'t> {
    table: &'t RunnerTable,
    caches: Reusable<'t, (Cache, GroupCache)>,
}

/// A line that a runner has printed.
pub(super) struct RunnerLine<'t> {
    /// The index of the runner in its table.
    pub(super) runner: usize,
    pub(super) spec: &'t LineSpec,
    pub(super) event: Event,
    /// The regex that matched the line.
    pub(super) pattern: &'t Pattern,
}

impl RunnerTable {
    /// Builds the table of the built-in runners and of those that the user's rules describe.
    pub(crate) fn new(own_runners: Vec<Runner>) -> Self {
        #[derive(Deserialize)]
        struct File {
            runners: Vec<Runner>,
        }
        let mut runners = toml::from_str::<File>(RUNNERS).expect("tested").runners;
        let built_in = runners.len();
        runners.extend(own_runners);
        let (mut anchored, mut own, mut in_session, mut sources) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (runner, Runner { lines, .. }) in runners.iter().enumerate() {
            let mut of_session = Vec::new();
            for (line, spec) in lines.iter().enumerate() {
                if runner >= built_in {
                    own.push(LineRule::new(runner, line, Pattern::new(spec.pattern.clone(), true)));
                    continue;
                }
                let rule = LineRule::new(runner, line, Pattern::new(format!("^(?:{})", spec.pattern), false));
                if spec.in_session {
                    of_session.push(rule);
                } else {
                    anchored.push(rule);
                    sources.push(&spec.pattern);
                }
            }
            in_session.push(of_session);
        }
        let dfa = anchored_dfa(&sources);
        Self { runners, anchored, own, in_session, dfa, caches: Pool::from_vec(Vec::new()) }
    }

    pub(crate) fn classifier(&self) -> Classifier<'_> {
        Classifier { table: self, caches: self.caches.pull(|| (self.dfa.create_cache(), GroupCache::default())) }
    }

    fn read<'t>(&'t self, rule: &'t LineRule, line: &str, places: &[Place]) -> RunnerLine<'t> {
        let names = || rule.pattern.regex().capture_names().map(|name| name.unwrap_or_default().to_owned()).collect();
        let runner = &self.runners[rule.runner];
        let spec = &runner.lines[rule.line];
        let event = spec.event(runner, &Groups { line, names: rule.group_names.get_or_init(names), places });
        RunnerLine { runner: rule.runner, spec, event, pattern: &rule.pattern }
    }

    fn read_first<'t>(&'t self, rules: &'t [LineRule], line: &str) -> Option<RunnerLine<'t>> {
        let rule = rules.iter().find(|rule| rule.pattern.is_match(line))?;
        Some(self.read(rule, line, &groups::places(rule.pattern.regex(), line)))
    }
}

impl LineRule {
    fn new(runner: usize, line: usize, pattern: Pattern) -> Self {
        Self { runner, line, pattern, group_names: OnceLock::new() }
    }
}

impl<'t> Classifier<'t> {
    /// Returns true if the line reports a test that passed or was skipped, or only says that one starts.
    pub(crate) fn is_untroubled_test(&mut self, line: &str) -> bool {
        let pattern = self.pattern_of(line);
        self.classify(line, pattern, None).is_some_and(|found| match found.spec.is {
            Kind::Result => found.event.outcome.is_some_and(|outcome| outcome.ending() != TestOutcome::Failed),
            // What a test prints first lands on the line that announces it.
            Kind::Running => found.pattern.split_after(line).is_some_and(|(_, output)| output.trim().is_empty()),
            _ => false,
        })
    }

    /// Returns the number of the first built-in pattern that matches a line, of those that need no session.
    pub(super) fn pattern_of(&mut self, line: &str) -> Option<usize> {
        let input = Input::new(line).anchored(Anchored::Yes);
        let found =
            self.table.dfa.try_search_fwd(&mut self.caches.0, &input).expect("the DFA has no reason to give up");
        found.map(|found| found.pattern().as_usize())
    }

    /// Reads a line, if a runner has printed it. `pattern` is its [`Self::pattern_of`], and `active` is the runner whose
    /// session is under way.
    pub(super) fn classify(
        &mut self,
        line: &str,
        pattern: Option<usize>,
        active: Option<usize>,
    ) -> Option<RunnerLine<'t>> {
        let table = self.table;
        if let Some(own) = table.read_first(&table.own, line) {
            return Some(own);
        }
        let Some(number) = pattern else { return table.read_first(&table.in_session[active?], line) };
        let rule = &table.anchored[number];
        Some(self.caches.1.with_places(number, rule.pattern.regex(), line, |places| table.read(rule, line, places)))
    }
}

#[cfg(test)]
impl RunnerTable {
    /// Iterates over the regex of each line, with the name of its runner.
    pub(super) fn patterns(&self) -> impl Iterator<Item = (&str, &Pattern)> {
        let rules = self.anchored.iter().chain(self.in_session.iter().flatten());
        rules.map(|rule| (self.runners[rule.runner].name.as_str(), &rule.pattern))
    }
}

//! Finds the rule that matches a line, and what the line says. Every line of every log is looked up, so all rules are
//! one lazy DFA. Logs repeat their lines, so what a line says is cached.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::bytes::Captures;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::{Anchored, Input};
use whyred_model::is_same_name;

use super::rule::{RuleFile, Source, VersionRule};
use crate::pattern::{Pattern, anchored_dfa};

/// The source of the rules.
pub(crate) const VERSION_RULES: &str = include_str!("../../rules/versions.toml");
/// A longer name or version is no real one.
const MAX_TEXT_BYTES: usize = 200;
/// The cache of lines is cleared when their text takes this much.
const MAX_CACHED_BYTES: usize = 1 << 20;

pub(crate) static TABLE: LazyLock<VersionTable> = LazyLock::new(VersionTable::new);

thread_local! {
    static SCRATCH: RefCell<Option<Scratch>> = const { RefCell::new(None) };
}

/// The compiled rules.
pub(crate) struct VersionTable {
    /// The sources, sorted by their names.
    pub(super) sources: Vec<(String, Source)>,
    pub(crate) rules: Vec<CompiledRule>,
    /// Has a pattern for each rule: its heading if it has one.
    dfa: DFA,
}

pub(crate) struct CompiledRule {
    pub(super) spec: VersionRule,
    /// The position of the rule's source in the table.
    pub(super) source: usize,
    pattern: Pattern,
    heading: Option<Pattern>,
    each: Option<Pattern>,
}

/// What one line says about one name. A version that the line does not have is empty.
pub(super) struct Mention {
    pub(super) name: Rc<str>,
    pub(super) version: Rc<str>,
    pub(super) old: Rc<str>,
    pub(super) is_own: bool,
}

/// The caches of one thread.
pub(super) struct Scratch {
    states: Cache,
    mentions: HashMap<Box<str>, Rc<[Mention]>>,
    cached_bytes: usize,
}

impl VersionTable {
    fn new() -> Self {
        let RuleFile { sources, rules } = toml::from_str(VERSION_RULES).expect("tested");
        let sources = Vec::from_iter(sources);
        let dfa =
            anchored_dfa(&Vec::from_iter(rules.iter().map(|rule| rule.heading.as_ref().unwrap_or(&rule.pattern))));
        let anchored = |source: &String| Pattern::new(format!("^(?:{source})"), false);
        let compile = |spec: VersionRule| CompiledRule {
            source: sources.iter().position(|(name, _)| *name == spec.source).expect("tested"),
            pattern: anchored(&spec.pattern),
            heading: spec.heading.as_ref().map(anchored),
            each: spec.each.clone().map(|source| Pattern::new(source, false)),
            spec,
        };
        Self { rules: rules.into_iter().map(compile).collect(), sources, dfa }
    }

    /// Takes this thread's caches. [`Scratch::give_back`] returns them.
    pub(super) fn take_scratch(&self) -> Scratch {
        let new = || Scratch { states: self.dfa.create_cache(), mentions: HashMap::default(), cached_bytes: 0 };
        SCRATCH.take().unwrap_or_else(new)
    }

    /// Returns the position of the first rule whose heading, or else whose pattern, matches the line.
    pub(super) fn find(&self, line: &str, scratch: &mut Scratch) -> Option<usize> {
        let input = Input::new(line).anchored(Anchored::Yes);
        let found = self.dfa.try_search_fwd(&mut scratch.states, &input).expect("the DFA has no reason to give up")?;
        Some(found.pattern().as_usize())
    }

    /// Returns what a line says, for which [`Self::find`] has returned a rule without a heading.
    pub(super) fn cached_mentions(&self, rule: &CompiledRule, line: &str, scratch: &mut Scratch) -> Rc<[Mention]> {
        if let Some(known) = scratch.mentions.get(line) {
            return known.clone();
        }
        if scratch.cached_bytes > MAX_CACHED_BYTES {
            scratch.mentions.clear();
            scratch.cached_bytes = 0;
        }
        scratch.cached_bytes += line.len();
        let mentions: Rc<[Mention]> = self.mentions(rule, line, "").unwrap_or_default().into();
        scratch.mentions.insert(line.into(), mentions.clone());
        mentions
    }

    /// Returns what a line says, or None if the rule's pattern does not match it.
    pub(super) fn mentions(&self, rule: &CompiledRule, line: &str, heading: &str) -> Option<Vec<Mention>> {
        let groups = rule.pattern.regex().captures(line.as_bytes())?;
        let mention = |groups: Captures<'_>| {
            let name = text(&groups, "name", rule.spec.name.as_deref(), heading);
            let version = text(&groups, "version", rule.spec.version.as_deref(), heading);
            let (name, version) = self.sources[rule.source].1.names.normalize(name, version);
            let needed_by = text(&groups, "needed_by", None, heading);
            if !needed_by.is_empty() && !is_same_name(&needed_by, &name) {
                return None;
            }
            let old = text(&groups, "old", None, heading);
            let is_real = !name.is_empty() && [&name, &version, &old].iter().all(|text| text.len() <= MAX_TEXT_BYTES);
            let is_own = groups.name("own").is_some();
            is_real.then(|| Mention { name: name.into(), version: version.into(), old: old.into(), is_own })
        };
        Some(match (&rule.each, groups.name("list")) {
            (Some(each), Some(list)) => each.regex().captures_iter(list.as_bytes()).filter_map(mention).collect(),
            _ => Vec::from_iter(mention(groups)),
        })
    }
}

impl CompiledRule {
    /// Returns the group `heading` of a line that matches the rule's heading. Returns None if the rule has no heading.
    pub(super) fn heading_in<'l>(&self, line: &'l str) -> Option<&'l str> {
        Some(self.heading.as_ref()?.group(line, "heading").unwrap_or_default())
    }
}

impl Scratch {
    pub(super) fn give_back(self) {
        SCRATCH.set(Some(self));
    }
}

/// Returns the filled-in template if there is one, and otherwise the text of the group.
fn text(groups: &Captures<'_>, group: &str, template: Option<&str>, heading: &str) -> String {
    let Some(template) = template else {
        return String::from_utf8_lossy(groups.name(group).map_or(&[], |found| found.as_bytes())).into_owned();
    };
    let mut expanded = Vec::new();
    groups.expand(template.as_bytes(), &mut expanded);
    String::from_utf8_lossy(&expanded).replace("{heading}", heading)
}

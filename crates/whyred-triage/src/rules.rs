//! The table of rules: the built-in ones from `rules/*.toml`, and the user's.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize, de};
use whyred_model::{Class, Digest, fold_into};
use whyred_query::Needs;

use crate::diagnosis::body;

const TABLES: [&str; 6] = [
    include_str!("../rules/ci.toml"),
    include_str!("../rules/compilers.toml"),
    include_str!("../rules/tests.toml"),
    include_str!("../rules/packages.toml"),
    include_str!("../rules/system.toml"),
    include_str!("../rules/general.toml"),
];
/// Raise it with any change to the code that changes a diagnosis, so that stores ask to be reindexed.
const METHOD_VERSION: u32 = 1;
/// A shorter clue is in every line, and a longer one only makes the table slower to build.
const CLUE_BYTES: Range<usize> = 2..10;
const MAX_PRIORITY: u8 = 100;

/// A rule as it is written. `docs/rules.md` describes each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub(crate) name: String,
    pattern: String,
    #[serde(default = "highest_priority")]
    pub(crate) priority: u8,
    #[serde(default)]
    pub(crate) role: Role,
    #[serde(default, deserialize_with = "class")]
    pub(crate) class: Class,
    pub(crate) title: Option<String>,
    followed_by: Option<String>,
    detail: Option<String>,
    from: Option<String>,
    continues: Option<String>,
    until: Option<String>,
    pub(crate) example: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    #[default]
    Fault,
    /// It reports that something else failed, as make does after the compiler.
    Aftermath,
    Noise,
    /// What came before was an attempt that is being repeated.
    Retry,
    StepStart,
    StepFailure,
    /// The job's own work is over.
    Cleanup,
}

/// Holds the user's rules, and builds the table on first use, which a search never pays for.
#[derive(Default)]
pub struct Rules {
    own: Vec<RuleSpec>,
    table: OnceLock<Table>,
}

pub(crate) struct Table {
    /// The highest priority first.
    pub(crate) rules: Vec<Rule>,
    /// Folded texts, one of which a line must hold for a rule to be worth trying.
    clues: AhoCorasick,
    rule_of_clue: Vec<usize>,
    without_clue: Vec<usize>,
}

pub(crate) struct Rule {
    pub(crate) spec: RuleSpec,
    pub(crate) pattern: Pattern,
    followed_by: Option<Pattern>,
    pub(crate) detail: Option<Pattern>,
    pub(crate) from: Option<Pattern>,
    pub(crate) continues: Option<Pattern>,
    pub(crate) until: Option<Pattern>,
}

/// Compiled on first use: a log needs few of them, and compiling all takes longer than reading it.
pub(crate) struct Pattern {
    source: String,
    /// The built-in rules do without Unicode classes, which are slow to compile.
    is_unicode: bool,
    regex: OnceLock<Regex>,
}

/// Buffers for [`Table::best`].
#[derive(Default)]
pub(crate) struct Scratch {
    folded: Vec<u8>,
    candidates: Vec<usize>,
}

fn highest_priority() -> u8 {
    MAX_PRIORITY
}

fn class<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Class, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl Rules {
    /// A rule of the same name as a built-in one replaces it.
    pub fn new(own: Vec<RuleSpec>) -> Result<Self, String> {
        for (index, spec) in own.iter().enumerate() {
            if own[..index].iter().any(|earlier| earlier.name == spec.name) {
                return Err(format!("two rules are named `{}`", spec.name));
            }
            Rule::new(spec.clone(), true).check().map_err(|why| format!("rule `{}`: {why}", spec.name))?;
        }
        Ok(Self { own, table: OnceLock::new() })
    }

    /// Differs between any two sets of rules that can give different diagnoses.
    pub fn digest(&self) -> Digest {
        static BUILT_IN: LazyLock<Digest> = LazyLock::new(|| Digest::of_value(&(METHOD_VERSION, TABLES)));
        Digest::of_value(&(*BUILT_IN, &self.own))
    }

    /// Builds the table now, for a caller that has a thread to spare.
    pub fn prepare(&self) {
        self.table();
    }

    pub(crate) fn table(&self) -> &Table {
        #[derive(Deserialize)]
        struct File {
            rules: Vec<RuleSpec>,
        }
        self.table.get_or_init(|| {
            let built_in = TABLES.iter().flat_map(|text| toml::from_str::<File>(text).expect("tested").rules);
            let kept = built_in.filter(|spec| !self.own.iter().any(|own| own.name == spec.name));
            let own = self.own.iter().map(|spec| Rule::new(spec.clone(), true));
            Table::new(own.chain(kept.map(|spec| Rule::new(spec, false))).collect())
        })
    }
}

impl Table {
    fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_key(|rule| Reverse(rule.spec.priority));
        let (mut clues, mut rule_of_clue, mut without_clue) = (Vec::new(), Vec::new(), Vec::new());
        for (index, rule) in rules.iter().enumerate() {
            let needs = rule.pattern.needs();
            let texts = needs.telling_texts();
            if texts.iter().any(|text| text.len() < CLUE_BYTES.start) {
                without_clue.push(index);
            } else {
                rule_of_clue.extend(texts.iter().map(|_| index));
                clues.extend(texts.into_iter().map(|text| text[..text.len().min(CLUE_BYTES.end)].to_vec()));
            }
        }
        let clues = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(clues).expect("clues are short");
        Self { rules, clues, rule_of_clue, without_clue }
    }

    /// The rule of the highest priority that matches a line.
    pub(crate) fn best(&self, line: &str, next_line: &str, scratch: &mut Scratch) -> Option<&Rule> {
        let Scratch { folded, candidates } = scratch;
        fold_into(line, folded);
        candidates.clone_from(&self.without_clue);
        candidates.extend(self.clues.find_overlapping_iter(&*folded).map(|found| self.rule_of_clue[found.pattern()]));
        candidates.sort_unstable();
        candidates.dedup();
        let applies = |rule: &&Rule| {
            rule.pattern.is_match(line) && rule.followed_by.as_ref().is_none_or(|pattern| pattern.is_match(next_line))
        };
        candidates.iter().map(|&index| &self.rules[index]).find(applies)
    }
}

impl Rule {
    fn new(spec: RuleSpec, is_unicode: bool) -> Self {
        let pattern = |source: &String| Pattern { source: source.clone(), is_unicode, regex: OnceLock::new() };
        Self {
            pattern: pattern(&spec.pattern),
            followed_by: spec.followed_by.as_ref().map(pattern),
            // It reads a whole block. The others would lose their fast start at `^` by this flag.
            detail: spec.detail.as_ref().map(|source| pattern(&format!("(?m){source}"))),
            from: spec.from.as_ref().map(pattern),
            continues: spec.continues.as_ref().map(pattern),
            until: spec.until.as_ref().map(pattern),
            spec,
        }
    }

    /// The part of its name before the slash.
    pub(crate) fn tool(&self) -> &str {
        self.spec.name.split('/').next().unwrap_or_default()
    }

    pub(crate) fn names_tests(&self) -> bool {
        self.pattern.regex().capture_names().any(|name| name == Some("test"))
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let others = [
            ("followed_by", &self.followed_by),
            ("detail", &self.detail),
            ("from", &self.from),
            ("continues", &self.continues),
            ("until", &self.until),
        ];
        let others = others.into_iter().filter_map(|(key, pattern)| Some((key, pattern.as_ref()?)));
        for (key, pattern) in [("pattern", &self.pattern)].into_iter().chain(others) {
            let regex = pattern.compile().map_err(|error| format!("`{key}` is not a valid regex: {error}"))?;
            _ = pattern.regex.set(regex);
        }
        let is_shown = |example: &String| {
            example.lines().any(|line| self.pattern.is_match(line) || self.pattern.is_match(body(line)))
        };
        if self.spec.priority > MAX_PRIORITY {
            Err(format!("a priority runs from 0 to {MAX_PRIORITY}"))
        } else if self.pattern.is_match("") {
            Err("its pattern matches even an empty line".to_owned())
        } else if !self.spec.example.as_ref().is_none_or(is_shown) {
            Err("its pattern matches no line of its example".to_owned())
        } else {
            Ok(())
        }
    }
}

impl Pattern {
    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    /// What a named group matched.
    pub(crate) fn group<'t>(&self, text: &'t str, name: &str) -> Option<&'t str> {
        let found = self.regex().captures(text.as_bytes())?.name(name)?;
        Some(text[text.floor_char_boundary(found.start())..text.ceil_char_boundary(found.end())].trim())
    }

    pub(crate) fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| self.compile().expect("every rule is checked"))
    }

    fn compile(&self) -> Result<Regex, regex::Error> {
        RegexBuilder::new(&self.source).unicode(self.is_unicode).build()
    }

    fn needs(&self) -> Needs {
        let hir = regex_syntax::ParserBuilder::new().unicode(self.is_unicode).utf8(false).build().parse(&self.source);
        Needs::of_hir(&hir.expect("every rule is checked"))
    }
}

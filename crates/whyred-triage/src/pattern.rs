//! The regex type for everything that is tried on many lines.

use std::sync::OnceLock;

use regex::bytes::{Match, Regex, RegexBuilder};
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;
use serde::{Deserialize, Deserializer};
use thread_local::ThreadLocal;
use whyred_query::Prefilter;

/// The most memory that the states of a DFA take on one thread.
const DFA_CACHE_BYTES: usize = 4 << 20;

/// A regex that is compiled on first use. A log needs few of them, and compiling all takes longer than reading the log.
pub(crate) struct Pattern {
    source: String,
    /// The built-in rules do without Unicode classes, which are slow to compile.
    is_unicode: bool,
    regex: OnceLock<Regex>,
    /// Each thread searches with a copy, since threads that share a `Regex` take a lock for every search.
    copies: ThreadLocal<Regex>,
}

impl Pattern {
    pub(crate) fn new(source: String, is_unicode: bool) -> Self {
        Self { source, is_unicode, regex: OnceLock::new(), copies: ThreadLocal::new() }
    }

    /// Returns true if the regex matches anywhere in `text`.
    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.regex().is_match(text.as_bytes())
    }

    /// Splits `text` after the first match of the regex.
    pub(crate) fn split_after<'t>(&self, text: &'t str) -> Option<(&'t str, &'t str)> {
        text.split_at_checked(self.regex().find(text.as_bytes())?.end())
    }

    /// Returns the trimmed text that a named group captured.
    pub(crate) fn group<'t>(&self, text: &'t str, name: &str) -> Option<&'t str> {
        let index = self.regex().capture_names().position(|own| own == Some(name))?;
        Some(slice(text, self.regex().captures(text.as_bytes())?.get(index)?))
    }

    /// Returns the non-empty captures of the groups whose names start with `prefix`, in the order of the pattern.
    pub(crate) fn groups<'t>(&self, text: &'t str, prefix: &str) -> Vec<&'t str> {
        let Some(groups) = self.regex().captures(text.as_bytes()) else { return Vec::new() };
        let names = self.regex().capture_names().flatten().filter(|name| name.starts_with(prefix));
        names.filter_map(|name| Some(slice(text, groups.name(name)?))).filter(|found| !found.is_empty()).collect()
    }

    /// Returns true if the regex has a capture group of this name.
    pub(crate) fn has_group(&self, name: &str) -> bool {
        self.regex().capture_names().any(|own| own == Some(name))
    }

    /// Returns the compiled regex. It panics on an invalid pattern, which [`Self::check`] rules out.
    pub(crate) fn regex(&self) -> &Regex {
        self.copies.get_or(|| self.regex.get_or_init(|| self.compile().expect("every rule is checked")).clone())
    }

    /// Compiles the regex, which fails if the pattern is invalid.
    pub(crate) fn check(&self) -> Result<(), regex::Error> {
        _ = self.regex.set(self.compile()?);
        Ok(())
    }

    fn compile(&self) -> Result<Regex, regex::Error> {
        RegexBuilder::new(&self.source).unicode(self.is_unicode).build()
    }

    /// Returns the literal texts that a line must contain for the regex to match.
    pub(crate) fn prefilter(&self) -> Prefilter {
        let hir = regex_syntax::ParserBuilder::new().unicode(self.is_unicode).utf8(false).build().parse(&self.source);
        Prefilter::of_hir(&hir.expect("every rule is checked"))
    }
}

/// A pattern in a built-in file ignores case.
impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::new(format!("(?i){}", String::deserialize(deserializer)?), false))
    }
}

/// Builds one lazy DFA for built-in patterns. An anchored search finds the first of them that matches.
pub(crate) fn anchored_dfa(sources: &[&String]) -> DFA {
    DFA::builder()
        .configure(DFA::config().cache_capacity(DFA_CACHE_BYTES))
        .syntax(syntax::Config::new().unicode(false).utf8(false))
        .thompson(thompson::Config::new().utf8(false).which_captures(WhichCaptures::None))
        .build_many(sources)
        .expect("every rule is checked")
}

/// Returns the trimmed text of a match. A regex on bytes can match part of a character, so the range is widened.
fn slice<'t>(text: &'t str, found: Match<'_>) -> &'t str {
    text[text.floor_char_boundary(found.start())..text.ceil_char_boundary(found.end())].trim()
}

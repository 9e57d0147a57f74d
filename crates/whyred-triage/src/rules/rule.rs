//! One rule, both as it is written in TOML and with its lazily compiled regexes.

use serde::{Deserialize, Deserializer, Serialize, de};
use whyred_model::Class;

use super::priority::{MAX_PRIORITY, WEAK_KEYWORD};
use crate::pattern::Pattern;
use crate::prefix::body;
use crate::results::Outcome;

/// A rule as it is written. `docs/rules.md` describes each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleSpec {
    pub(crate) name: String,
    pub(super) pattern: String,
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
    /// True if the block holds another tool's output, which has the cause.
    #[serde(default)]
    pub(crate) wraps: bool,
    /// How the test that the group `test` names has ended.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) example: Option<String>,
}

/// What a line that a rule matches means for the diagnosis.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    /// The line says what went wrong.
    #[default]
    Fault,
    /// The line reports that something else failed, as make does after the compiler.
    Aftermath,
    /// The line is no evidence, even if it looks like an error.
    Noise,
    /// The line ends an attempt that is then repeated.
    Retry,
    /// The line starts a step.
    StepStart,
    /// The line ends a step that failed, and may give its exit code.
    StepFailure,
    /// The line starts the job's clean-up, after its own work.
    Cleanup,
}

/// A rule that is ready for matching, with a [`Pattern`] for each regex of its [`RuleSpec`].
pub(crate) struct Rule {
    pub(crate) spec: RuleSpec,
    pub(crate) pattern: Pattern,
    pub(super) followed_by: Option<Pattern>,
    pub(crate) detail: Option<Pattern>,
    pub(crate) from: Option<Pattern>,
    pub(crate) continues: Option<Pattern>,
    pub(crate) until: Option<Pattern>,
}

fn highest_priority() -> u8 {
    MAX_PRIORITY
}

fn class<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Class, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
}

impl Rule {
    /// Wraps a spec without compiling or validating its regexes. [`Self::check`] does both.
    pub(super) fn new(mut spec: RuleSpec, is_unicode: bool) -> Self {
        if let Some(outcome) = spec.outcome {
            spec.role = if outcome == Outcome::Failed { spec.role } else { Role::Noise };
            spec.class = if spec.class == Class::Unknown { Class::Test } else { spec.class };
        }
        let pattern = |source: &String| Pattern::new(source.clone(), is_unicode);
        Self {
            pattern: pattern(&spec.pattern),
            followed_by: spec.followed_by.as_ref().map(pattern),
            // `detail` runs on a whole block. The other patterns would lose their fast start at `^` in multi-line mode.
            detail: spec.detail.as_ref().map(|source| pattern(&format!("(?m){source}"))),
            from: spec.from.as_ref().map(pattern),
            continues: spec.continues.as_ref().map(pattern),
            until: spec.until.as_ref().map(pattern),
            spec,
        }
    }

    /// Returns the tool that the rule is for, which is the part of its name before the slash.
    pub(crate) fn tool(&self) -> &str {
        self.spec.name.split('/').next().unwrap_or_default()
    }

    /// Returns false for a rule that only matches words such as `please`, which are hints and not errors.
    pub(crate) fn is_about_errors(&self) -> bool {
        self.spec.priority >= WEAK_KEYWORD
    }

    /// Returns true if the rule captures the name of a test.
    pub(crate) fn names_tests(&self) -> bool {
        self.pattern.has_group("test") || self.detail.as_ref().is_some_and(|detail| detail.has_group("test"))
    }

    /// Returns what a line of this rule says about the test that it names, if it names one.
    pub(super) fn test_outcome(&self) -> Option<Outcome> {
        let by_role = match (self.spec.role, self.spec.class) {
            (Role::Fault, _) => Some(Outcome::Failed),
            (Role::Noise, Class::Test) => Some(Outcome::Passed),
            _ => None,
        };
        self.spec.outcome.or(by_role).filter(|_| self.pattern.has_group("test"))
    }

    /// Returns a `$name` in the rule's title for which its pattern has no group.
    fn unknown_group(&self) -> Option<&str> {
        let is_known = |name: &str| {
            let is_numbered = name.parse().is_ok_and(|number: usize| number < self.pattern.regex().captures_len());
            name.is_empty() || is_numbered || self.pattern.has_group(name)
        };
        let references =
            self.spec.title.iter().flat_map(|title| title.split("$$")).flat_map(|part| part.split('$').skip(1));
        let ends_name = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
        references.filter_map(|rest| rest.trim_start_matches('{').split(ends_name).next()).find(|name| !is_known(name))
    }

    /// Compiles the rule's regexes and validates the rule. The error is a message for the rule's author.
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
            pattern.check().map_err(|error| format!("`{key}` is not a valid regex: {error}"))?;
        }
        let is_shown = |example: &String| {
            example.lines().any(|line| self.pattern.is_match(line) || self.pattern.is_match(body(line)))
        };
        if self.spec.priority > MAX_PRIORITY {
            Err(format!("a priority runs from 0 to {MAX_PRIORITY}"))
        } else if self.pattern.is_match("") {
            Err("its pattern matches even an empty line".to_owned())
        } else if self.spec.outcome.is_some() && !self.pattern.has_group("test") {
            Err("it has an outcome, so its pattern needs a group `test` that names the test".to_owned())
        } else if let Some(name) = self.unknown_group() {
            Err(format!("its title has `${name}`, but its pattern has no such group; `$$` is a dollar sign"))
        } else if !self.spec.example.as_ref().is_none_or(is_shown) {
            Err("its pattern matches no line of its example".to_owned())
        } else {
            Ok(())
        }
    }
}

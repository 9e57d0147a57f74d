//! Guesses a failure's class from its title or its command, by the hints in `rules/classes.toml`.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use whyred_model::Class;

pub(super) const HINTS: &str = include_str!("../../rules/classes.toml");

/// The contents of `rules/classes.toml`. In each list, the first hint that matches wins.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hints {
    messages: Vec<Hint>,
    commands: Vec<Hint>,
}

/// A regex whose match suggests a class.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hint {
    class: Class,
    pattern: String,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test reads the examples"))]
    examples: Vec<String>,
}

static PARSED: LazyLock<Hints> = LazyLock::new(|| toml::from_str(HINTS).expect("tested"));
static MESSAGES: LazyLock<Vec<(Regex, Class)>> = LazyLock::new(|| compile(&PARSED.messages));
static COMMANDS: LazyLock<Vec<(Regex, Class)>> = LazyLock::new(|| compile(&PARSED.commands));

/// Returns the class that the words of a failure's title suggest.
pub(crate) fn class_of_message(title: &str) -> Option<Class> {
    first_match(&MESSAGES, title)
}

/// Returns the class that a command or the name of a step suggests.
pub(crate) fn class_of_command(command: &str) -> Option<Class> {
    first_match(&COMMANDS, command)
}

fn compile(hints: &[Hint]) -> Vec<(Regex, Class)> {
    let build = |hint: &Hint| RegexBuilder::new(&hint.pattern).unicode(false).case_insensitive(true).build();
    hints.iter().map(|hint| (build(hint).expect("tested"), hint.class)).collect()
}

fn first_match(hints: &[(Regex, Class)], text: &str) -> Option<Class> {
    // A name such as `run_tests.sh` is made of words too.
    let text = text.replace('_', "-");
    hints.iter().find(|(pattern, _)| pattern.is_match(text.as_bytes())).map(|&(_, class)| class)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_has_the_class_of_its_hint() {
        for (hints, compiled) in [(&PARSED.messages, &MESSAGES), (&PARSED.commands, &COMMANDS)] {
            for hint in hints {
                assert!(!hint.examples.is_empty(), "{}", hint.pattern);
                for example in &hint.examples {
                    assert_eq!(first_match(compiled, example), Some(hint.class), "{example}");
                }
            }
        }
    }
}

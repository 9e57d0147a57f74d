//! Writes a query so that parsing gives it back.

use std::fmt::{self, Display};

use crate::paste::escape_for_cleaning;
use crate::{Expr, Filter, Pattern, Query, Scope, Stages, Term, parse};

/// How a phrase is written.
#[derive(Clone, Copy, PartialEq)]
enum PhraseStyle {
    /// The phrase is written as its words alone.
    Bare,
    /// The phrase is written as `phrase:"…"`, because its bare words would be parsed as syntax next to the other terms.
    Quoted,
}

impl Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{}{}", self.filter, self.stages).trim_start())
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = expression(self, PhraseStyle::Bare, false);
        let is_ordinary =
            |word: &String| word.chars().all(char::is_alphanumeric) && !["AND", "OR", "NOT"].contains(&word.as_str());
        let could_be_misread = self.leaves().into_iter().any(|leaf| match leaf {
            Self::Text(Term { pattern: Pattern::Phrase(words), .. }) => !words.iter().all(is_ordinary),
            Self::Text(_) | Self::Filter(_) | Self::Saved(_) | Self::Known(_) => false,
            Self::And(_) | Self::Or(_) | Self::Not(_) => false,
        });
        let reads_back = || {
            parse(&bare).is_ok_and(|parsed| parsed.query.filter == *self && parsed.query.stages == Stages::default())
        };
        if could_be_misread && !reads_back() {
            return f.write_str(&escape_for_cleaning(expression(self, PhraseStyle::Quoted, false)));
        }
        f.write_str(&escape_for_cleaning(bare))
    }
}

/// Prints an expression. `spell_and` writes each `AND` out, which brackets need, since they only group when they hold
/// an operator.
fn expression(expr: &Expr, style: PhraseStyle, spell_and: bool) -> String {
    let grouped = |inner: &Expr| match inner {
        Expr::And(_) | Expr::Or(_) | Expr::Not(_) => format!("({})", expression(inner, style, true)),
        Expr::Text(_) | Expr::Filter(_) | Expr::Saved(_) | Expr::Known(_) => expression(inner, style, false),
    };
    match expr {
        Expr::Or(parts) => parts.iter().map(|part| expression(part, style, false)).collect::<Vec<_>>().join(" OR "),
        Expr::And(parts) => {
            let mut text = String::new();
            let mut follows_bare = false;
            for part in parts {
                let is_bare =
                    style == PhraseStyle::Bare && is_phrase(if let Expr::Not(inner) = part { inner } else { part });
                if !text.is_empty() {
                    text += if spell_and || (follows_bare && is_bare) { " AND " } else { " " };
                }
                text += &if matches!(part, Expr::Or(_)) { grouped(part) } else { expression(part, style, false) };
                follows_bare = is_bare;
            }
            text
        }
        Expr::Not(inner) => match grouped(inner) {
            operand if is_phrase(inner) || operand.starts_with('(') => format!("NOT {operand}"),
            operand => format!("-{operand}"),
        },
        Expr::Text(Term { scope, pattern }) => {
            let scope = match scope {
                Scope::Anywhere => "",
                Scope::Log => "log:",
                Scope::Error => "error:",
            };
            match pattern {
                Pattern::Phrase(words) if style == PhraseStyle::Bare => words.join(" "),
                Pattern::Phrase(words) => format!("phrase:{}", quoted(&words.join(" "))),
                Pattern::Words(words) => format!("words:{}", quoted(&words.join(" "))),
                Pattern::Similar(text) => format!("similar:{}", quoted(text)),
                Pattern::Exact(text) => format!("{scope}{}", quoted(text)),
                Pattern::Regex { source, .. } => format!("{scope}/{source}/"),
            }
        }
        Expr::Filter(filter) => filter.to_string(),
        Expr::Saved(name) => format!("saved:{}", value(name)),
        Expr::Known(_) => "is:known".to_owned(),
    }
}

fn is_phrase(expr: &Expr) -> bool {
    matches!(expr, Expr::Text(Term { pattern: Pattern::Phrase(_), .. }))
}

/// Puts text in double quotes, escaping its quotes and backslashes.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Prints a filter's value, in quotes if it would otherwise be misread.
fn value(text: &str) -> String {
    let needs_quotes = text.starts_with([':', '/'])
        || text.contains(|letter: char| letter.is_whitespace() || "\",()|".contains(letter));
    if needs_quotes { quoted(text) } else { text.to_owned() }
}

impl Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let looks_verbatim = |text: &str| text.starts_with('=') && Self::can_be_verbatim(&self.name);
        let values = Vec::from_iter(
            self.values().iter().map(|text| if looks_verbatim(text) { quoted(text) } else { value(text) }),
        );
        write!(f, "{}:{}{}", self.name, if self.is_verbatim() { "=" } else { "" }, values.join(","))
    }
}

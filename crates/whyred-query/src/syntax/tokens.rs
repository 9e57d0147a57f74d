//! Cuts a line into words, and into whatever could be syntax.

use std::ops::Range;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take, take_till1, take_while};
use nom::character::complete::{char, satisfy};
use nom::combinator::{consumed, cut, eof, fail, not, opt, peek, recognize, value, verify};
use nom::multi::{fold_many1, many1_count, separated_list1};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Offset, Parser};

use super::Grammar;
use crate::limits::{RegexBudget, RegexFault};
use crate::stage::stage_start;
use crate::{Expr, Filter, Pattern, QueryError, Scope, Term};

const REGEX_SHOWN: usize = 60;

#[derive(Debug)]
pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) span: Range<usize>,
}

#[derive(Debug)]
pub(super) enum Kind {
    Word,
    Open,
    Close,
    And,
    Or,
    Not,
    /// A plain quote or regex.
    Term(Expr),
    /// A filter, or anything negated with `-`. An unusable value is only an error if the token stays syntax.
    Filter(Result<Expr, QueryError>),
}

/// A token as nom recognises it, before regexes are compiled and values are checked.
enum Shape<'a> {
    Quote(String),
    Regex(&'a str),
    Scoped(Scope, Box<Shape<'a>>),
    Phrase(String),
    Words(String),
    /// The name, and each value with its source.
    Filter(&'a str, Vec<(&'a str, String)>),
}

/// Returns the tokens, and the rest of the line from its first stage on.
pub(super) fn tokenize<'a>(
    line: &'a str,
    grammar: Grammar,
    regexes: &mut RegexBudget,
    warnings: &mut Vec<String>,
) -> (Vec<Token>, &'a str) {
    let mut tokens = Vec::new();
    let mut rest = line;
    loop {
        rest = rest.trim_start();
        if rest.is_empty() || stage_start(rest).is_ok() {
            return (tokens, rest);
        }
        let (after, kind) = token(line, rest, grammar, regexes, warnings);
        tokens.push(Token { kind, span: line.offset(rest)..line.len() - after.len() });
        rest = after;
    }
}

fn token<'a>(
    line: &'a str,
    input: &'a str,
    grammar: Grammar,
    regexes: &mut RegexBudget,
    warnings: &mut Vec<String>,
) -> (&'a str, Kind) {
    if let Some(after) = input.strip_prefix('(') {
        return (after, Kind::Open);
    }
    if let Some(after) = input.strip_prefix(')').filter(|after| boundary(after).is_ok()) {
        return (after, Kind::Close);
    }
    match (opt(char('-')), terminated(alt((term, filter)), boundary)).parse(input) {
        Ok((_, (_, Shape::Phrase(_)))) if grammar == Grammar::Format1 => {}
        Ok((after, (minus, shape))) => {
            let is_plain = minus.is_none() && matches!(shape, Shape::Quote(_) | Shape::Regex(_));
            let negate = |expr| if minus.is_some() { Expr::Not(Box::new(expr)) } else { expr };
            match meaning(line, shape, regexes) {
                Ok(Ok(expr)) if is_plain => return (after, Kind::Term(expr)),
                Ok(expr) => return (after, Kind::Filter(expr.map(negate))),
                Err(warning) => warnings.push(warning),
            }
        }
        Err(nom::Err::Failure(_)) => warnings.push("a quote is never closed, so it was read as text".to_owned()),
        Err(_) => {}
    }
    let (after, word) = word(input).unwrap_or(("", input));
    let kind = match word {
        "AND" => Kind::And,
        "OR" => Kind::Or,
        "NOT" => Kind::Not,
        _ => Kind::Word,
    };
    (after, kind)
}

/// The outer error is a warning that sends the token back to text; the inner one fails the query.
fn meaning(line: &str, shape: Shape<'_>, regexes: &mut RegexBudget) -> Result<Result<Expr, QueryError>, String> {
    let pattern = match shape {
        Shape::Quote(text) => Pattern::Exact(text),
        Shape::Phrase(text) => Pattern::phrase(&text),
        Shape::Words(text) => Pattern::words(&text),
        Shape::Regex(source) => match regexes.compile(source) {
            Ok(pattern) => pattern,
            Err(RegexFault::OverLimit(why)) => return Ok(Err(QueryError::at(line, source, why))),
            Err(RegexFault::Invalid(error)) => {
                let source: String = source.chars().take(REGEX_SHOWN).collect();
                let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                return Err(format!("/{source}/ is not a valid regex ({reason}), so it was read as text"));
            }
        },
        Shape::Scoped(scope, inner) => {
            return Ok(meaning(line, *inner, regexes)?.map(|expr| match expr {
                Expr::Text(term) => Expr::Text(Term { scope, ..term }),
                other => other,
            }));
        }
        Shape::Filter(name, values) => {
            let (sources, values): (Vec<&str>, Vec<String>) = values.into_iter().unzip();
            if let Some(index) = values.iter().position(String::is_empty) {
                return Ok(Err(QueryError::at(line, sources[index], format!("`{name}:` needs a value here"))));
            }
            if name == "saved" {
                return Ok(Ok(Expr::or(values.into_iter().map(Expr::Saved))));
            }
            let filter = Filter::new(name, values).map_err(|(index, why)| QueryError::at(line, sources[index], why));
            return Ok(filter.map(Expr::Filter));
        }
    };
    Ok(Ok(Expr::text(pattern)))
}

fn term(input: &str) -> IResult<&str, Shape<'_>> {
    alt((quote.map(Shape::Quote), terminated(regex, boundary).map(Shape::Regex))).parse(input)
}

fn filter(input: &str) -> IResult<&str, Shape<'_>> {
    let name = take_till1(|letter: char| letter == ':' || letter.is_whitespace());
    let value_follows = not(alt((tag(":"), tag("//"), boundary)));
    let (rest, name) = terminated(name, (char(':'), value_follows)).parse(input)?;
    let scoped = |scope| {
        let bare = preceded(not(char('"')), word).map(|word| Shape::Quote(word.to_owned()));
        alt((term, bare)).map(move |shape| Shape::Scoped(scope, Box::new(shape)))
    };
    let quoted_words = || verify(quote, |text: &str| !text.trim().is_empty());
    match name {
        "log" => scoped(Scope::Log).parse(rest),
        "error" => scoped(Scope::Error).parse(rest),
        "phrase" => quoted_words().map(Shape::Phrase).parse(rest),
        "words" => quoted_words().map(Shape::Words).parse(rest),
        _ if Filter::is_name(name) => {
            let value = alt((quote, bare_value.map(str::to_owned)));
            separated_list1(char(','), consumed(value)).map(|values| Shape::Filter(name, values)).parse(rest)
        }
        _ => fail().parse(input),
    }
}

/// Fails for good, rather than with an error to backtrack from, when the quote is never closed.
fn quote(input: &str) -> IResult<&str, String> {
    let piece = alt((is_not("\"\\"), value("\"", tag("\\\"")), value("\\", tag("\\\\")), tag("\\")));
    let content = fold_many1(piece, String::new, |text, piece| text + piece);
    preceded((char('"'), not(char('"'))), cut(terminated(content, char('"')))).parse(input)
}

fn regex(input: &str) -> IResult<&str, &str> {
    let content = recognize(many1_count(alt((is_not("/\\"), recognize((char('\\'), take(1usize)))))));
    // Slashes that stand alone on both sides divide, as in `a / b / c`.
    let is_division = |source: &str| source.starts_with(' ') && source.ends_with(' ');
    delimited(char('/'), verify(content, |source: &str| !is_division(source)), char('/')).parse(input)
}

/// What may follow a token: closing brackets, then a space, a stage or the end.
fn boundary(input: &str) -> IResult<&str, &str> {
    let end = alt((eof, recognize(satisfy(char::is_whitespace)), stage_start));
    peek(preceded(take_while(|letter| letter == ')'), end)).parse(input)
}

/// Up to a space or a stage, less the closing brackets at its end that it did not open.
fn word(input: &str) -> IResult<&str, &str> {
    let mut depth = 0usize;
    let mut end = 0;
    for (position, letter) in input.char_indices() {
        if letter.is_whitespace() || (letter == '|' && position > 0 && stage_start(&input[position..]).is_ok()) {
            break;
        }
        if letter != ')' || depth > 0 {
            end = position + letter.len_utf8();
        }
        depth = if letter == '(' { depth + 1 } else { depth.saturating_sub(usize::from(letter == ')')) };
    }
    if end == 0 { fail().parse(input) } else { Ok((&input[end..], &input[..end])) }
}

/// A word up to its first comma. It is empty where a comma is followed by nothing.
fn bare_value(input: &str) -> IResult<&str, &str> {
    let before_comma =
        &input[..input.find(|letter: char| letter == ',' || letter.is_whitespace()).unwrap_or(input.len())];
    let length = if input[before_comma.len()..].starts_with(',') {
        before_comma.len()
    } else {
        word(before_comma).map_or(0, |(_, word)| word.len())
    };
    Ok((&input[length..], &input[..length]))
}

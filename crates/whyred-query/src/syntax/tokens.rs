//! Splits a line into tokens: words, and whatever could be syntax.

use std::ops::Range;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take, take_till1, take_while, take_while1};
use nom::character::complete::{char, satisfy};
use nom::combinator::{cond, consumed, cut, eof, fail, not, opt, peek, recognize, value, verify};
use nom::multi::{fold_many1, many1_count, separated_list1};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Offset, Parser};
use regex_syntax::hir::{Hir, HirKind};

use crate::limits::{RegexBudget, RegexError};
use crate::{Expr, Field, Filter, Pattern, QueryError, STAGES, Scope};

/// The most characters of an invalid regex that its warning shows.
const REGEX_SHOWN: usize = 60;

/// The version of the query language that a text was written for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grammar {
    Current,
    /// The grammar of the saved queries in a store of format 1, where `phrase:`, `similar:`, `until:` and most stages
    /// are text, and the `=` of `job:=x` is part of the value.
    Format1,
}

const FORMAT_1_STAGES: [&str; 5] = ["count", "rate", "timeline", "sort", "limit"];

/// A piece of a line, with its byte range in that line.
#[derive(Debug)]
pub(super) struct Token {
    pub(super) kind: Kind,
    pub(super) span: Range<usize>,
}

/// What a token may be. `grouping` can still turn any token into a `Word`.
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
enum RawToken<'a> {
    Quote(String),
    Regex(&'a str),
    Scoped(Scope, Box<RawToken<'a>>),
    Phrase(String),
    Words(String),
    Similar(String),
    /// A filter's name, whether `=` follows its colon, and each value both as it was written and without its quotes.
    Filter(&'a str, bool, Vec<(&'a str, String)>),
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
        let is_meant_as_stage = || grammar == Grammar::Current && starts_like_stage(rest) && ends_in_syntax(&tokens);
        if rest.is_empty() || stage_start(rest, grammar).is_ok() || is_meant_as_stage() {
            return (tokens, rest);
        }
        let (after, kind) = token(line, rest, grammar, regexes, warnings);
        tokens.push(Token { kind, span: line.offset(rest)..line.len() - after.len() });
        rest = after;
    }
}

/// Parses a `|` and a stage's name.
fn stage_start(input: &str, grammar: Grammar) -> IResult<&str, &str> {
    let is_stage = move |name: &str| match grammar {
        Grammar::Current => STAGES.iter().any(|(known, ..)| *known == name),
        Grammar::Format1 => FORMAT_1_STAGES.contains(&name),
    };
    let name = verify(take_while1(|letter: char| letter.is_ascii_lowercase()), is_stage);
    let is_space = move |letter: char| letter.is_whitespace() && (letter.is_ascii() || grammar == Grammar::Current);
    delimited((char('|'), take_while(is_space)), name, peek(alt((eof, take_while1(is_space), tag("|"))))).parse(input)
}

/// Returns true for a `|` and a word, whether or not that names a stage.
fn starts_like_stage(input: &str) -> bool {
    input.strip_prefix('|').is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic))
}

/// Returns true if the tokens are a query rather than pasted text, so that a `|` after them must start a stage. They
/// end in a filter, or they have no bare word. `npm run test:unit` only seems to end in a filter.
fn ends_in_syntax(tokens: &[Token]) -> bool {
    let mut kinds = tokens.iter().rev().map(|token| &token.kind).filter(|kind| !matches!(kind, Kind::Close));
    let is_text = |kind: &Kind| matches!(kind, Kind::Word);
    match kinds.next() {
        Some(Kind::Filter(Ok(Expr::Filter(filter)))) if *filter.field() == Field::Test => {
            !kinds.next().is_some_and(is_text)
        }
        Some(Kind::Filter(_)) => true,
        Some(Kind::Term(_)) => !kinds.any(is_text),
        Some(Kind::Word | Kind::Open | Kind::Close | Kind::And | Kind::Or | Kind::Not) | None => false,
    }
}

/// Reads the token at the start of `input`, a suffix of `line`. Returns the rest of the input and the token's kind.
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
    if let Some(after) = input.strip_prefix(')').filter(|after| boundary(grammar).parse(after).is_ok()) {
        return (after, Kind::Close);
    }
    let raw_token = alt((|input| term(input, grammar), |input| filter(input, grammar)));
    match (opt(char('-')), terminated(raw_token, boundary(grammar))).parse(input) {
        Ok((after, (minus, raw))) => {
            let is_plain = minus.is_none() && matches!(raw, RawToken::Quote(_) | RawToken::Regex(_));
            let negate = |expr| if minus.is_some() { Expr::Not(Box::new(expr)) } else { expr };
            let meaning = meaning(line, raw, regexes);
            if let Meaning::Valid(Expr::Text(term)) = &meaning {
                warnings.extend(line_break_warning(&term.pattern));
            }
            match meaning {
                Meaning::Valid(expr) if is_plain => return (after, Kind::Term(expr)),
                Meaning::Valid(expr) => return (after, Kind::Filter(Ok(negate(expr)))),
                Meaning::Invalid(error) => return (after, Kind::Filter(Err(error))),
                Meaning::Text { warning } => warnings.push(warning),
            }
        }
        Err(nom::Err::Failure(_)) => warnings.push("a quote is never closed, so it was read as text".to_owned()),
        Err(_) => {}
    }
    let (after, word) = word(input, grammar).unwrap_or(("", input));
    let kind = match word {
        "AND" => Kind::And,
        "OR" => Kind::Or,
        "NOT" => Kind::Not,
        _ => Kind::Word,
    };
    (after, kind)
}

/// The result of checking a [`RawToken`].
enum Meaning {
    Valid(Expr),
    /// The token fails the query, unless `grouping` turns it into text.
    Invalid(QueryError),
    /// The token is read as text instead, with this warning.
    Text {
        warning: String,
    },
}

/// Compiles a token's regex or checks its values.
fn meaning(line: &str, raw: RawToken<'_>, regexes: &mut RegexBudget) -> Meaning {
    match raw {
        RawToken::Quote(text) => Meaning::Valid(Expr::text(Pattern::Exact(text))),
        RawToken::Phrase(text) => Meaning::Valid(Expr::text(Pattern::phrase(&text))),
        RawToken::Words(text) => Meaning::Valid(Expr::text(Pattern::words(&text))),
        RawToken::Similar(text) => Meaning::Valid(Expr::text(Pattern::Similar(text))),
        RawToken::Regex(source) => regex_meaning(line, source, regexes),
        RawToken::Scoped(scope, inner) => {
            let mut meaning = meaning(line, *inner, regexes);
            if let Meaning::Valid(Expr::Text(term)) = &mut meaning {
                term.scope = scope;
            }
            meaning
        }
        RawToken::Filter(name, is_verbatim, values) => filter_meaning(line, name, is_verbatim, values),
    }
}

fn regex_meaning(line: &str, source: &str, regexes: &mut RegexBudget) -> Meaning {
    match regexes.compile(source) {
        Ok(pattern) => Meaning::Valid(Expr::text(pattern)),
        Err(RegexError::OverLimit(why)) => Meaning::Invalid(QueryError::at(line, source, why)),
        Err(RegexError::Invalid(error)) => {
            let source: String = source.chars().take(REGEX_SHOWN).collect();
            let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            Meaning::Text { warning: format!("/{source}/ is not a valid regex ({reason}), so it was read as text") }
        }
    }
}

/// Returns a warning if a regex asks for a line break, which no line has.
fn line_break_warning(pattern: &Pattern) -> Option<String> {
    fn needs_line_break(hir: &Hir) -> bool {
        match hir.kind() {
            HirKind::Literal(literal) => literal.0.contains(&b'\n'),
            HirKind::Repetition(repetition) if repetition.min == 0 => false,
            HirKind::Alternation(branches)
                if branches.iter().any(|branch| branch.properties().minimum_len() == Some(0)) =>
            {
                false
            }
            kind => kind.subs().iter().any(needs_line_break),
        }
    }
    let Pattern::Regex { parsed, .. } = pattern else { return None };
    let advice = "a regex sees one line at a time, so its `\\n` never matches; write a regex for each line, as in `/first/ /second/`";
    needs_line_break(parsed).then(|| advice.to_owned())
}

fn filter_meaning(line: &str, name: &str, is_verbatim: bool, values: Vec<(&str, String)>) -> Meaning {
    let (sources, values): (Vec<&str>, Vec<String>) = values.into_iter().unzip();
    if let Some(index) = values.iter().position(String::is_empty) {
        return Meaning::Invalid(QueryError::at(line, sources[index], format!("`{name}:` needs a value here")));
    }
    if name == "saved" {
        return Meaning::Valid(Expr::or(values.into_iter().map(Expr::Saved)));
    }
    match if is_verbatim { Filter::verbatim(name, values) } else { Filter::new(name, values) } {
        Ok(filter) => Meaning::Valid(Expr::Filter(filter)),
        Err((index, why)) => Meaning::Invalid(QueryError::at(line, sources[index], why)),
    }
}

/// Parses quoted text or a regex.
fn term(input: &str, grammar: Grammar) -> IResult<&str, RawToken<'_>> {
    let with_groups =
        verify(regex_with_classes, |source: &str| grammar == Grammar::Current && has_named_group(source, ""));
    let regex = alt((terminated(with_groups, boundary(grammar)), terminated(regex, boundary(grammar))));
    alt((quote.map(RawToken::Quote), regex.map(RawToken::Regex))).parse(input)
}

/// Parses `name:value`, where the name is a filter, a scope, `phrase`, `words` or `similar`.
fn filter(input: &str, grammar: Grammar) -> IResult<&str, RawToken<'_>> {
    let name = take_till1(|letter: char| letter == ':' || letter.is_whitespace());
    let value_follows = not(alt((tag(":"), tag("//"), boundary(grammar))));
    let (rest, name) = terminated(name, (char(':'), value_follows)).parse(input)?;
    let scoped = |scope| {
        let bare =
            preceded(not(char('"')), move |input| word(input, grammar)).map(|word| RawToken::Quote(word.to_owned()));
        alt((move |input| term(input, grammar), bare)).map(move |raw| RawToken::Scoped(scope, Box::new(raw)))
    };
    let quoted_words = || verify(quote, |text: &str| !text.trim().is_empty());
    match name {
        "phrase" | "similar" | "until" | "blame" if grammar == Grammar::Format1 => fail().parse(input),
        _ if name.starts_with("version.") && (grammar == Grammar::Format1 || starts_with_line_number(rest)) => {
            fail().parse(input)
        }
        "log" => scoped(Scope::Log).parse(rest),
        "error" => scoped(Scope::Error).parse(rest),
        "phrase" => quoted_words().map(RawToken::Phrase).parse(rest),
        "words" => quoted_words().map(RawToken::Words).parse(rest),
        "similar" => quoted_words().map(RawToken::Similar).parse(rest),
        _ if Filter::is_name(name) => {
            let can_be_verbatim = grammar == Grammar::Current && Filter::can_be_verbatim(name);
            let (rest, equals_sign) = opt(cond(can_be_verbatim, char('='))).parse(rest)?;
            let value = alt((quote, (|input| bare_value(input, grammar)).map(str::to_owned)));
            let filter = |values| RawToken::Filter(name, equals_sign.flatten().is_some(), values);
            separated_list1(char(','), consumed(value)).map(filter).parse(rest)
        }
        _ => fail().parse(input),
    }
}

/// Returns true for what follows `version.go:` in a source location, such as `15:2: undefined`. The colon of an epoch,
/// as in `1:2.3`, is followed by a version.
fn starts_with_line_number(text: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let after_line = text.strip_prefix(is_digit).and_then(|rest| rest.trim_start_matches(is_digit).strip_prefix(':'));
    after_line.is_some_and(|rest| !rest.trim_start_matches(is_digit).starts_with(['.', '*', '-']))
}

/// Parses quoted text and unescapes it. A quote that is never closed is a nom `Failure`, from which nothing backtracks.
pub(crate) fn quote(input: &str) -> IResult<&str, String> {
    let piece = alt((is_not("\"\\"), value("\"", tag("\\\"")), value("\\", tag("\\\\")), tag("\\")));
    let content = fold_many1(piece, String::new, |text, piece| text + piece);
    preceded((char('"'), not(char('"'))), cut(terminated(content, char('"')))).parse(input)
}

/// Parses `/…/`, and returns the text between the slashes.
fn regex(input: &str) -> IResult<&str, &str> {
    let content = recognize(many1_count(alt((is_not("/\\"), recognize((char('\\'), take(1usize)))))));
    delimited(char('/'), verify(content, |source: &str| !is_division(source)), char('/')).parse(input)
}

/// Works like [`regex`], but lets a class such as `[^/]` hold a slash. Pasted text could pass for that, unless it also
/// has a named group.
fn regex_with_classes(input: &str) -> IResult<&str, &str> {
    let escape = || recognize((char('\\'), take(1usize)));
    let class = recognize((char('['), many1_count(alt((is_not("[]\\"), escape()))), char(']')));
    let content = recognize(many1_count(alt((is_not("/[\\"), escape(), class))));
    delimited(char('/'), verify(content, |source: &str| !is_division(source)), char('/')).parse(input)
}

/// Slashes that stand alone on both sides divide, as in `a / b / c`.
fn is_division(source: &str) -> bool {
    source.starts_with(' ') && source.ends_with(' ')
}

/// Returns true if the text has the opening of a named group, such as `(?<`, followed by `name_start`.
pub(super) fn has_named_group(text: &str, name_start: &str) -> bool {
    ["(?<", "(?P<"].iter().any(|opening| text.contains(&format!("{opening}{name_start}")))
}

/// Looks ahead for what may follow a token: any closing brackets, and then a space, a stage or the end.
fn boundary<'a>(grammar: Grammar) -> impl Parser<&'a str, Output = &'a str, Error = nom::error::Error<&'a str>> {
    let end = alt((eof, recognize(satisfy(char::is_whitespace)), move |input| stage_start(input, grammar)));
    peek(preceded(take_while(|letter| letter == ')'), end))
}

/// Parses a word up to a space or a stage, without any closing brackets at its end that the word did not open.
fn word(input: &str, grammar: Grammar) -> IResult<&str, &str> {
    let mut depth = 0usize;
    let mut end = 0;
    for (position, letter) in input.char_indices() {
        if letter.is_whitespace() || (letter == '|' && position > 0 && stage_start(&input[position..], grammar).is_ok())
        {
            break;
        }
        if letter != ')' || depth > 0 {
            end = position + letter.len_utf8();
        }
        match letter {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    if end == 0 { fail().parse(input) } else { Ok((&input[end..], &input[..end])) }
}

/// Parses a filter's unquoted value, which is a word up to its first comma. The value is empty after a trailing comma.
fn bare_value(input: &str, grammar: Grammar) -> IResult<&str, &str> {
    let before_comma =
        &input[..input.find(|letter: char| letter == ',' || letter.is_whitespace()).unwrap_or(input.len())];
    let length = if input[before_comma.len()..].starts_with(',') {
        before_comma.len()
    } else {
        word(before_comma, grammar).map_or(0, |(_, word)| word.len())
    };
    Ok((&input[length..], &input[..length]))
}

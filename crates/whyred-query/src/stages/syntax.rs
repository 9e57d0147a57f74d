//! Parses the text of stages with nom. Names stay slices of the query, and are looked up later.

use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_till1, take_while};
use nom::character::complete::{anychar, char, digit1};
use nom::combinator::{consumed, cut, eof, map_opt, not, opt, peek, recognize, value, verify};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{many1, separated_list1};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::Operator;
use super::names::unknown_stage;
use crate::QueryError;
use crate::syntax::quote;

const MAX_STAGES: usize = 32;
/// The most columns, functions or comparisons of one stage.
const MAX_PARTS: usize = 256;
const OPERATORS: [(&str, Operator); 8] = [
    ("==", Operator::Equal),
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
    ("~", Operator::Contains),
];

/// A stage as it was written.
pub(crate) struct RawStage<'a> {
    /// The line of the query that holds the stage. Every other text of the stage is a slice of it.
    pub(super) line: &'a str,
    pub(super) name: &'a str,
    pub(super) body: Body<'a>,
}

/// What follows the name of a stage.
pub(super) enum Body<'a> {
    Lines,
    Steps,
    Tests,
    /// `count` with its keys. It also stands for `timeline`, whose period is its first key.
    Count(Vec<Name<'a>>),
    Rate(Vec<Name<'a>>),
    Patterns(Vec<Name<'a>>),
    /// Each call with the name after its `as`, and then the keys.
    Stats(Vec<(Name<'a>, Option<&'a str>)>, Vec<Name<'a>>),
    Where(RawCondition<'a>),
    /// Each column, with true if it is sorted in descending order.
    Sort(Vec<(Name<'a>, bool)>),
    Limit(usize),
}

/// The name of a column, or a call such as `time(1d)` or `sum(duration)`.
#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    pub(super) spot: &'a str,
    /// For a call, the function and what stands in its brackets.
    pub(super) call: Option<(&'a str, &'a str)>,
}

/// The condition of a `where`, as it was written.
pub(super) enum RawCondition<'a> {
    And(Vec<Self>),
    Or(Vec<Self>),
    Not(Box<Self>),
    /// The last part is the text of the right side without its quotes, if it has any.
    Compare(Name<'a>, Operator, Name<'a>, Option<String>),
}

/// Where the parser stopped, and what it expected there if it can say.
struct Mistake<'a> {
    rest: &'a str,
    message: Option<String>,
}

type Parse<'a, T> = IResult<&'a str, T, Mistake<'a>>;

impl<'a> ParseError<&'a str> for Mistake<'a> {
    fn from_error_kind(rest: &'a str, _: ErrorKind) -> Self {
        Self { rest, message: None }
    }

    fn append(_: &'a str, _: ErrorKind, other: Self) -> Self {
        other
    }

    /// Of two alternatives that failed, keeps the one that read more.
    fn or(self, other: Self) -> Self {
        if self.rest.len() < other.rest.len() { self } else { other }
    }
}

impl Name<'_> {
    /// Returns the name without the spaces that a call may have.
    pub(super) fn text(&self) -> String {
        self.call.map_or_else(|| self.spot.to_owned(), |(function, argument)| format!("{function}({argument})"))
    }
}

/// Parses the stages in `rest`, which is the end of `line` from a `|` on, and adds them to `stages`.
pub(crate) fn read<'a>(
    line: &'a str,
    mut rest: &'a str,
    max_depth: usize,
    stages: &mut Vec<RawStage<'a>>,
) -> Result<(), QueryError> {
    while let Some(after_pipe) = rest.strip_prefix('|') {
        let start = after_pipe.trim_start();
        let (name, arguments) = start.split_at(start.find(|letter| !is_in_word(letter)).unwrap_or(start.len()));
        if stages.len() == MAX_STAGES {
            return Err(QueryError::at(line, name, format!("a query can have at most {MAX_STAGES} stages")));
        }
        let (parsed, usage) = body(name, arguments, max_depth).ok_or_else(|| match name {
            "" => QueryError::at(line, &rest[..1], "a stage must follow this `|`, such as `| count by job`"),
            _ => QueryError::at(line, name, unknown_stage(name)),
        })?;
        let mut end = preceded(gap, peek(alt((eof, tag("|")))));
        match parsed.and_then(|(after, body)| Ok((end.parse(after)?.0, body))) {
            Ok((_, body)) if body.part_count() > MAX_PARTS => {
                return Err(QueryError::at(line, name, format!("a stage can have at most {MAX_PARTS} parts")));
            }
            Ok((after, body)) => {
                stages.push(RawStage { line, name, body });
                rest = after;
            }
            Err(nom::Err::Error(mistake) | nom::Err::Failure(mistake)) => {
                let spot = preceded(gap, word).parse(mistake.rest).map_or(name, |(_, word)| word);
                let message = mistake.message.unwrap_or_else(|| format!("write this stage as {usage}"));
                return Err(QueryError::at(line, spot, message));
            }
            Err(nom::Err::Incomplete(_)) => unreachable!("all parsers are of the complete kind"),
        }
    }
    Ok(())
}

/// Parses what follows the name of a stage, and gives examples of that stage. Returns None if there is no such stage.
fn body<'a>(name: &str, input: &'a str, max_depth: usize) -> Option<(Parse<'a, Body<'a>>, &'static str)> {
    Some(match name {
        "lines" => (Ok((input, Body::Lines)), "| lines"),
        "steps" => (Ok((input, Body::Steps)), "| steps"),
        "tests" => (Ok((input, Body::Tests)), "| tests"),
        "count" => (optional_keys.map(Body::Count).parse(input), "| count or | count by matrix.os, branch"),
        "rate" => (keys.map(Body::Rate).parse(input), "| rate by matrix.os"),
        "patterns" => (optional_keys.map(Body::Patterns).parse(input), "| patterns or | patterns by job"),
        "timeline" => (timeline(input), "| timeline 1h, | timeline 1w or | timeline 1d by class"),
        "stats" => (stats(input), "| stats sum(duration), p95(duration) as slow by job"),
        "where" => (
            alternatives(input, max_depth).map(|(rest, condition)| (rest, Body::Where(condition))),
            "| where count > 10, with =, !=, <, <=, >, >= or ~, and with AND, OR and NOT",
        ),
        "sort" => (sort(input), "| sort duration desc or | sort job, created asc"),
        "limit" => (map_opt(preceded(gap, word), |text| text.parse().ok()).map(Body::Limit).parse(input), "| limit 50"),
        _ => return None,
    })
}

impl Body<'_> {
    fn part_count(&self) -> usize {
        match self {
            Self::Lines | Self::Steps | Self::Tests | Self::Limit(_) => 0,
            Self::Count(keys) | Self::Rate(keys) | Self::Patterns(keys) => keys.len(),
            Self::Stats(calls, keys) => calls.len() + keys.len(),
            Self::Where(condition) => condition.comparison_count(),
            Self::Sort(keys) => keys.len(),
        }
    }
}

impl RawCondition<'_> {
    fn comparison_count(&self) -> usize {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::comparison_count).sum(),
            Self::Not(inner) => inner.comparison_count(),
            Self::Compare(..) => 1,
        }
    }
}

/// Parses `by` and the keys after it.
fn keys(input: &str) -> Parse<'_, Vec<Name<'_>>> {
    preceded(keyword("by"), cut(many1(preceded(gap, listed_name)))).parse(input)
}

fn optional_keys(input: &str) -> Parse<'_, Vec<Name<'_>>> {
    opt(keys).map(Option::unwrap_or_default).parse(input)
}

fn timeline(input: &str) -> Parse<'_, Body<'_>> {
    let period = preceded(gap, word).map(|period| Name { spot: period, call: Some(("time", period)) });
    (period, optional_keys).map(|(period, keys)| Body::Count([vec![period], keys].concat())).parse(input)
}

fn stats(input: &str) -> Parse<'_, Body<'_>> {
    let alias = preceded(keyword("as"), cut(preceded(space, verify(word, is_identifier))));
    let statistic = preceded((not(keyword("by")), gap), (listed_name, opt(alias)));
    (many1(statistic), optional_keys).map(|(calls, keys)| Body::Stats(calls, keys)).parse(input)
}

fn sort(input: &str) -> Parse<'_, Body<'_>> {
    let direction = alt((value(true, keyword("desc")), value(false, keyword("asc"))));
    let key = (preceded(gap, listed_name), opt(direction).map(Option::unwrap_or_default));
    preceded(opt(keyword("by")), many1(key)).map(Body::Sort).parse(input)
}

/// Parses conditions that are joined by `OR`. `depth` is how many more brackets and negations may be nested.
fn alternatives(input: &str, depth: usize) -> Parse<'_, RawCondition<'_>> {
    let conjunction = separated_list1(connective("AND"), cut(|input| operand(input, depth)));
    separated_list1(connective("OR"), conjunction.map(RawCondition::And)).map(RawCondition::Or).parse(input)
}

/// Parses a comparison, a negation or a condition in brackets.
fn operand(input: &str, depth: usize) -> Parse<'_, RawCondition<'_>> {
    let deeper = |rest| {
        let message = Some("this condition is nested too deep (search.max_query_depth)".to_owned());
        depth.checked_sub(1).ok_or(nom::Err::Failure(Mistake { rest, message }))
    };
    let negation = preceded(connective("NOT"), |rest| operand(rest, deeper(rest)?));
    let bracketed = delimited((space, char('(')), |rest| alternatives(rest, deeper(rest)?), cut((space, char(')'))));
    alt((comparison, negation.map(|inner| RawCondition::Not(Box::new(inner))), bracketed)).parse(input)
}

fn comparison(input: &str) -> Parse<'_, RawCondition<'_>> {
    let operator = alt(OPERATORS.map(|(symbol, operator)| value(operator, tag(symbol))));
    let (rest, (left, operator)) = (preceded(space, compared_name), preceded(space, operator)).parse(input)?;
    let rest = rest.trim_start();
    if let Ok((after, (spot, text))) = consumed(alt((quote, value(String::new(), tag("\"\""))))).parse(rest) {
        return Ok((after, RawCondition::Compare(left, operator, Name { spot, call: None }, Some(text))));
    }
    let (after, right) = cut(preceded(not(char('"')), compared_name)).parse(rest)?;
    Ok((after, RawCondition::Compare(left, operator, right, None)))
}

/// Parses a name in a list, where only a space, a comma or a `|` ends it.
fn listed_name(input: &str) -> Parse<'_, Name<'_>> {
    alt((call, word.map(|spot| Name { spot, call: None }))).parse(input)
}

/// Parses a name or a value in a comparison, where an operator or a bracket also ends it.
fn compared_name(input: &str) -> Parse<'_, Name<'_>> {
    let plain = take_till1(|letter| !is_in_word(letter) || "()=!<>~".contains(letter));
    alt((call, plain.map(|spot| Name { spot, call: None }))).parse(input)
}

fn call(input: &str) -> Parse<'_, Name<'_>> {
    let letters = take_till1(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let function = recognize((letters, opt((char('.'), digit1))));
    let argument = take_while(|letter| is_in_word(letter) && !"()".contains(letter));
    let bracketed = delimited((char('('), space), argument, (space, char(')')));
    consumed((function, bracketed)).map(|(spot, call)| Name { spot, call: Some(call) }).parse(input)
}

/// Parses a word such as `by` or `desc`, in any letter case.
fn keyword<'a>(name: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = Mistake<'a>> {
    preceded(gap, verify(word, move |word: &str| word.eq_ignore_ascii_case(name)))
}

/// Parses `AND`, `OR` or `NOT` in any letter case. A bracket may follow at once.
fn connective<'a>(name: &'static str) -> impl Parser<&'a str, Output = &'a str, Error = Mistake<'a>> {
    let end = verify(anychar, |next| next.is_whitespace() || *next == '(');
    preceded(space, terminated(tag_no_case(name), peek(end)))
}

fn word(input: &str) -> Parse<'_, &str> {
    take_till1(|letter| !is_in_word(letter)).parse(input)
}

fn space(input: &str) -> Parse<'_, &str> {
    take_while(char::is_whitespace).parse(input)
}

/// Parses what separates the items of a list: white space and commas.
fn gap(input: &str) -> Parse<'_, &str> {
    take_while(|letter: char| letter.is_whitespace() || letter == ',').parse(input)
}

fn is_in_word(letter: char) -> bool {
    !letter.is_whitespace() && letter != ',' && letter != '|'
}

fn is_identifier(word: &str) -> bool {
    word.starts_with(char::is_alphabetic)
        && word.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter))
}

//! Parses the stages after a `|`, which aggregate, sort and limit a query's results.

use jiff::SignedDuration;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_till1, take_while};
use nom::character::complete::{char, multispace0, multispace1};
use nom::combinator::{eof, peek};
use nom::multi::many0;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};
use whyred_model::time;

use crate::{Field, QueryError};

/// The stages of a query. Each kind of stage occurs at most once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stages {
    pub aggregate: Option<Aggregate>,
    pub sort: Option<Sort>,
    pub limit: Option<usize>,
}

/// A stage that returns counts instead of jobs.
#[derive(Clone, Debug, PartialEq)]
pub enum Aggregate {
    /// `| count by …` counts the matching jobs for each combination of the fields' values. With no fields, it gives the
    /// total.
    Count(Vec<Field>),
    /// `| rate by …` gives each group's matching jobs as a share of its jobs that ran to an end, within the query's
    /// [`Expr::scope`](crate::Expr::scope).
    Rate(Vec<Field>),
    /// `| timeline …` counts the matching jobs in time buckets of this length.
    Timeline(SignedDuration),
}

/// The order that a `| sort` stage asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Sort {
    pub key: SortKey,
    pub descending: bool,
}

/// The value by which jobs or groups are sorted.
#[derive(Clone, Debug, PartialEq)]
pub enum SortKey {
    Field(Field),
    /// A group's number of jobs.
    Count,
    /// A group's number of runs.
    Runs,
    /// A group's rate, after `| rate by`.
    Rate,
}

/// A mistake in a stage: the slice of the line that has it, and the message for the user.
type StageError<'a> = (&'a str, String);

const NAMES: [&str; 5] = ["count", "rate", "timeline", "sort", "limit"];

/// Returns the stage that a misspelt word such as `cout` was probably meant to be.
pub fn suggest_stage(word: &str) -> Option<&'static str> {
    NAMES.into_iter().find(|name| strsim::osa_distance(name, &word.to_lowercase()) <= 1)
}

/// Parses a `|` and a stage's name, and returns the name. Anything else after a `|` is text.
pub(crate) fn stage_start(input: &str) -> IResult<&str, &str> {
    let name = alt(NAMES.map(tag));
    delimited((char('|'), multispace0), name, peek(alt((eof, multispace1, tag("|"))))).parse(input)
}

fn arguments(input: &str) -> IResult<&str, Vec<&str>> {
    let is_gap = |letter: char| letter.is_whitespace() || letter == ',';
    let argument = preceded(take_while(is_gap), take_till1(move |letter| is_gap(letter) || letter == '|'));
    (many0(argument), take_while(is_gap)).map(|(arguments, _)| arguments).parse(input)
}

impl Stages {
    /// Parses the stages in `rest`, which is the end of `line`, and adds them to these.
    pub(crate) fn read(&mut self, line: &str, mut rest: &str) -> Result<(), QueryError> {
        while !rest.is_empty() {
            let Ok((after, (name, arguments))) = (stage_start, arguments).parse(rest) else {
                return Err(QueryError::at(
                    line,
                    rest,
                    "expected a stage: | count, | rate by, | timeline, | sort or | limit",
                ));
            };
            self.add(name, &arguments).map_err(|(spot, why)| QueryError::at(line, spot, why))?;
            rest = after;
        }
        Ok(())
    }

    /// Adds the stage `name`, which is one of `NAMES`. A second stage of the same kind is an error.
    fn add<'a>(&mut self, name: &'a str, arguments: &[&'a str]) -> Result<(), StageError<'a>> {
        let usage =
            |example: &str| (arguments.first().copied().unwrap_or(name), format!("write this stage as {example}"));
        let is_repeated = match (name, arguments) {
            ("count", []) => self.aggregate.replace(Aggregate::Count(Vec::new())).is_some(),
            ("count", ["by", names @ ..]) if !names.is_empty() => {
                self.aggregate.replace(Aggregate::Count(group_fields(names)?)).is_some()
            }
            ("count", _) => return Err(usage("| count or | count by matrix.os, branch")),
            ("rate", ["by", names @ ..]) if !names.is_empty() => {
                self.aggregate.replace(Aggregate::Rate(group_fields(names)?)).is_some()
            }
            ("rate", _) => return Err(usage("| rate by matrix.os")),
            ("timeline", _) => {
                let step = if let [step] = arguments { time::parse_duration(step).ok() } else { None };
                let step = step
                    .filter(|step| step.as_secs() > 0)
                    .ok_or_else(|| usage("| timeline 1h, | timeline 1d or | timeline 1w"))?;
                self.aggregate.replace(Aggregate::Timeline(SignedDuration::from_secs(step.as_secs()))).is_some()
            }
            ("sort", _) => {
                let arguments = arguments.strip_prefix(&["by"]).unwrap_or(arguments);
                let (key, order) =
                    arguments.split_first().ok_or_else(|| usage("| sort duration desc or | sort created asc"))?;
                let key = self.sort_key(key)?;
                let descending = match order {
                    [] | ["asc"] => false,
                    ["desc"] => true,
                    [.., last] => return Err((last, "sort takes one field, then asc or desc".to_owned())),
                };
                self.sort.replace(Sort { key, descending }).is_some()
            }
            _ => {
                let limit = if let [number] = arguments { number.parse().ok() } else { None };
                self.limit.replace(limit.ok_or_else(|| usage("| limit 50"))?).is_some()
            }
        };
        if is_repeated {
            return Err((name, "a query takes one of count, rate and timeline, one sort and one limit".to_owned()));
        }
        Ok(())
    }

    fn sort_key<'a>(&self, name: &'a str) -> Result<SortKey, StageError<'a>> {
        match (name, &self.aggregate) {
            ("count", Some(_)) => Ok(SortKey::Count),
            ("runs", Some(_)) => Ok(SortKey::Runs),
            ("rate", Some(Aggregate::Rate(_))) => Ok(SortKey::Rate),
            ("count" | "runs", None) => {
                Err((name, format!("sort by {name} after | count by, | rate by or | timeline")))
            }
            ("rate", _) => Err((name, "sort by rate after | rate by".to_owned())),
            _ => field(name, |_| true).map(SortKey::Field),
        }
    }
}

/// Parses the fields after `by`.
fn group_fields<'a>(names: &[&'a str]) -> Result<Vec<Field>, StageError<'a>> {
    let mut fields = Vec::new();
    for name in names {
        if *name == "created" {
            return Err((name, "to count by time, use | timeline 1d".to_owned()));
        }
        let field = field(name, Field::has_column)?;
        if fields.contains(&field) {
            return Err((name, format!("`{name}` is named twice")));
        }
        fields.push(field);
    }
    Ok(fields)
}

/// Parses a field's name. The error lists the fields that `is_usable` accepts.
fn field(name: &str, is_usable: fn(&Field) -> bool) -> Result<Field, StageError<'_>> {
    Field::from_name(if name == "is" { "conclusion" } else { name }).filter(is_usable).ok_or_else(|| {
        let names: Vec<String> = Field::fixed().filter(is_usable).map(|field| field.to_string()).collect();
        (name, format!("`{name}` is not a field for this stage; use {}, matrix.AXIS or label.KEY", names.join(", ")))
    })
}

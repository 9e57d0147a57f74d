//! Turns stages as they were written into typed ones, and refuses a pipeline that could not run.

use std::collections::BTreeSet;

use whyred_model::time;

use super::names::unknown_function;
use super::schema::Schema;
use super::syntax::{Body, Name, RawCondition, RawStage};
use super::{
    Column, ColumnType, Comparison, Condition, Function, Grouping, Operand, Operator, Origin, RowKind, SortKey, Stage,
    Stages, Statistic, Summary,
};
use crate::{Expr, Field, QueryError};

/// The place of `limit` in a basic pipeline, where `count` or `rate` has the place 0 and `sort` the place 1.
const LIMIT_PLACE: u8 = 2;

/// The names of the groups in a query's regexes, which its stages can read as columns.
#[derive(Default)]
pub(crate) struct Captures {
    pub(super) names: BTreeSet<String>,
    /// The query uses saved queries, whose regexes are not known yet.
    pub(crate) may_have_more: bool,
}

/// A mistake in a stage: the slice of its line that has it, and the message for the user.
type Mistake<'a> = (&'a str, String);

impl Captures {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Collects the names from the regexes that a filter asks for.
    pub(crate) fn of(filter: &Expr) -> Self {
        let leaves = filter.positive_leaves();
        let patterns =
            leaves.iter().filter_map(|leaf| if let Expr::Text(term) = leaf { Some(&term.pattern) } else { None });
        Self {
            names: patterns.flat_map(|pattern| pattern.capture_names()).map(str::to_owned).collect(),
            may_have_more: leaves.iter().any(|leaf| matches!(leaf, Expr::Saved(_))),
        }
    }
}

/// Checks each stage against the rows that the stages before it give.
pub(crate) fn check(
    mut raw: Vec<RawStage<'_>>,
    captures: &Captures,
    warnings: &mut Vec<String>,
) -> Result<Stages, QueryError> {
    let is_basic = sort_if_basic(&mut raw, captures, warnings);
    let mut stages = Vec::new();
    for stage in &raw {
        let checked = Checker { schema: Schema::after(&stages, captures), is_basic, warnings }.stage(stage, &stages);
        stages.extend(checked.map_err(|(spot, why)| QueryError::at(stage.line, spot, why))?);
    }
    Ok(Stages(stages))
}

/// A basic pipeline has at most one `count` or `rate`, one `sort` and one `limit`, all over the fields of jobs. These
/// run in that order however they were written. Returns true if the pipeline is basic.
fn sort_if_basic(raw: &mut [RawStage<'_>], captures: &Captures, warnings: &mut Vec<String>) -> bool {
    let is_field = |name: &Name<'_>| field(name.spot).is_some() && !captures.has(name.spot);
    let is_period = |name: &Name<'_>| matches!(name.call, Some(("time", _)));
    let is_measure = |name: &Name<'_>| ["count", "runs", "rate"].contains(&name.spot);
    let place = |stage: &RawStage<'_>| match &stage.body {
        Body::Count(keys) if matches!(&keys[..], [only] if is_period(only)) => Some(0),
        Body::Count(keys) | Body::Rate(keys) if keys.iter().all(is_field) => Some(0),
        Body::Sort(keys) if matches!(&keys[..], [(only, _)] if is_field(only) || is_measure(only)) => Some(1),
        Body::Limit(_) => Some(LIMIT_PLACE),
        _ => None,
    };
    let Some(places) = raw.iter().map(place).collect::<Option<Vec<u8>>>() else { return false };
    if BTreeSet::from_iter(&places).len() < places.len() {
        return false;
    }
    if places.iter().rev().skip(1).any(|&place| place == LIMIT_PLACE) {
        warnings.push(
            "with no stages but count, sort and limit, the limit runs last; to count only the first rows, use `| stats count() by …`"
                .to_owned(),
        );
    }
    raw.sort_by_key(place);
    true
}

/// Checks one stage.
struct Checker<'a> {
    schema: Schema<'a>,
    is_basic: bool,
    warnings: &'a mut Vec<String>,
}

impl Checker<'_> {
    /// Returns the typed stages that a written one stands for. They are two for `patterns` on jobs.
    fn stage<'a>(&mut self, stage: &RawStage<'a>, before: &[Stage]) -> Result<Vec<Stage>, Mistake<'a>> {
        let RawStage { name, body, .. } = stage;
        let rows = self.schema.rows;
        let refusal = |why: String| Err((*name, why));
        let grouping = |keys, summary| Stage::Group(Grouping { input: rows, keys, summary });
        let checked = match body {
            Body::Limit(limit) => Stage::Limit(*limit),
            Body::Sort(keys) => Stage::Sort(keys.iter().map(|key| self.sort_key(key)).collect::<Result<_, _>>()?),
            _ if rows == RowKind::Count => {
                return refusal(format!("`| count` gives one number, so `{name}` has no rows; try `| count by …`"));
            }
            Body::Lines | Body::Steps | Body::Tests if rows != RowKind::Jobs => {
                return refusal(format!("`{name}` takes jobs, and the rows here are {}s", rows.noun()));
            }
            Body::Lines => Stage::Lines,
            Body::Steps => Stage::Steps,
            Body::Tests => Stage::Tests,
            Body::Count(keys) if keys.is_empty() => Stage::Count,
            Body::Count(keys) => grouping(self.keys(Vec::new(), keys)?, Summary::Count),
            Body::Rate(_) if !before.is_empty() => {
                return refusal(
                    "`rate` must be the first stage, since it also counts the jobs that do not match".into(),
                );
            }
            Body::Rate(keys) => grouping(self.keys(Vec::new(), keys)?, Summary::Rate),
            Body::Patterns(_) if rows == RowKind::Jobs => {
                self.schema = self.schema.of_lines();
                return Ok([vec![Stage::Lines], self.stage(stage, before)?].concat());
            }
            Body::Patterns(keys) if rows == RowKind::Lines => {
                let pattern = Column::new("pattern", Origin::Pattern, ColumnType::Text);
                grouping(self.keys(vec![pattern], keys)?, Summary::Count)
            }
            Body::Patterns(_) => {
                return refusal(format!("`patterns` takes jobs or lines, and the rows here are {}s", rows.noun()));
            }
            Body::Stats(calls, keys) => {
                let keys = self.keys(Vec::new(), keys)?;
                let statistics = self.statistics(calls, &keys)?;
                grouping(keys, Summary::Stats(statistics))
            }
            Body::Where(condition) => Stage::Where(self.condition(condition)?),
        };
        Ok(vec![checked])
    }

    fn column<'a>(&self, name: &Name<'a>) -> Result<Column, Mistake<'a>> {
        self.schema.column(&name.text()).map_err(|why| (name.spot, why))
    }

    /// Adds the columns after `by` to `keys`.
    fn keys<'a>(&self, mut keys: Vec<Column>, names: &[Name<'a>]) -> Result<Vec<Column>, Mistake<'a>> {
        for name in names {
            let key = match name.call {
                Some(("time", period)) => {
                    let seconds = time::parse_duration(period).map_or(0, |period| period.as_secs());
                    if seconds == 0 {
                        return Err((name.spot, "write a period as 15m, 1h, 1d or 1w".to_owned()));
                    }
                    self.schema.period(seconds).map_err(|why| (name.spot, why))?
                }
                _ => self.column(name)?,
            };
            if key.kind == ColumnType::Time && !matches!(key.origin, Origin::Period { .. } | Origin::Key(_)) {
                return Err((name.spot, "to group by time, write `time(1d)`, or use | timeline 1d".to_owned()));
            } else if keys.iter().any(|earlier| earlier.name == key.name) {
                return Err((name.spot, format!("`{}` is named twice", key.name)));
            }
            keys.push(key);
        }
        Ok(keys)
    }

    fn statistics<'a>(
        &self,
        calls: &[(Name<'a>, Option<&'a str>)],
        keys: &[Column],
    ) -> Result<Vec<Statistic>, Mistake<'a>> {
        let mut statistics: Vec<Statistic> = Vec::new();
        for (call, alias) in calls {
            let (function_name, argument_name) = call.call.unwrap_or((call.spot, &call.spot[..0]));
            let function = function(function_name).ok_or_else(|| (function_name, unknown_function(function_name)))?;
            let argument = match argument_name {
                "" | "*" if function == Function::Count => None,
                "" => return Err((call.spot, format!("name a column in brackets, as in {function_name}(duration)"))),
                spot => Some(self.column(&Name { spot, call: None })?),
            };
            if let Some(column) = argument.as_ref().filter(|column| !takes(function, column.kind)) {
                let why =
                    format!("`{function_name}` takes numbers, durations and captures, and `{}` is none", column.name);
                return Err((argument_name, why));
            }
            let text = format!("{function_name}({})", argument.as_ref().map_or("", |column| &column.name));
            let name = alias.map_or_else(|| text.clone(), str::to_owned);
            if keys.iter().any(|key| key.name == name) || statistics.iter().any(|earlier| earlier.name == name) {
                return Err((alias.unwrap_or(call.spot), format!("`{name}` is named twice")));
            }
            statistics.push(Statistic { call: text, name, function, argument });
        }
        Ok(statistics)
    }

    fn sort_key<'a>(&mut self, &(name, is_descending): &(Name<'a>, bool)) -> Result<SortKey, Mistake<'a>> {
        let column = match (self.column(&name), field(name.spot)) {
            (Ok(column), _) => column,
            // A group's `created` is that of its newest job.
            (Err(_), Some(Field::Created)) => Column::of_field(Field::Created),
            // In a basic pipeline, a field also orders the hits that come with the groups.
            (Err(_), Some(field)) if self.is_basic => {
                self.warnings.push(format!("the result has no column `{field}`, so the sort only orders the hits"));
                Column::of_field(field)
            }
            (Err(mistake), _) => return Err(mistake),
        };
        Ok(SortKey { column, is_descending })
    }

    fn condition<'a>(&self, raw: &RawCondition<'a>) -> Result<Condition, Mistake<'a>> {
        let check_all = |parts: &[RawCondition<'a>]| -> Result<Vec<_>, _> {
            parts.iter().map(|part| self.condition(part)).collect()
        };
        Ok(match raw {
            RawCondition::And(parts) | RawCondition::Or(parts) if parts.len() == 1 => self.condition(&parts[0])?,
            RawCondition::And(parts) => Condition::And(check_all(parts)?),
            RawCondition::Or(parts) => Condition::Or(check_all(parts)?),
            RawCondition::Not(inner) => Condition::Not(Box::new(self.condition(inner)?)),
            RawCondition::Compare(left, operator, right, quoted) => {
                let column = self.column(left)?;
                let operand = self.operand(&column, *operator, right, quoted.as_deref())?;
                Condition::Compare(Box::new(Comparison { column, operator: *operator, operand }))
            }
        })
    }

    /// Reads the right side of a comparison. A word that is no value of the left side's type may name a column.
    fn operand<'a>(
        &self,
        left: &Column,
        operator: Operator,
        right: &Name<'a>,
        quoted: Option<&str>,
    ) -> Result<Operand, Mistake<'a>> {
        let looks_like_pattern = right.spot.contains('*')
            || (right.spot.starts_with('/') && right.spot.matches('/').count() == 2 && right.spot.ends_with('/'));
        if looks_like_pattern && quoted.is_none() {
            let why =
                "`where` has no wildcards or regexes; `~` finds a part of the text, and quotes make this plain text";
            return Err((right.spot, why.to_owned()));
        }
        Operand::literal(left, operator, quoted.unwrap_or(right.spot)).or_else(|why| {
            let is_numeric = |column: &Column| column.kind.is_quantity() || column.kind.may_be_number();
            let is_comparable = |other: &Column| {
                (is_numeric(left) && is_numeric(other)) || [left.kind, other.kind] == [ColumnType::Time; 2]
            };
            let other = self.column(right).ok().filter(|_| quoted.is_none() && operator != Operator::Contains);
            other.filter(is_comparable).map(Operand::Column).ok_or((right.spot, why))
        })
    }
}

fn field(name: &str) -> Option<Field> {
    Field::from_name(if name == "is" { "conclusion" } else { name })
}

fn function(name: &str) -> Option<Function> {
    Some(match name {
        "count" => Function::Count,
        "distinct" => Function::Distinct,
        "sum" => Function::Sum,
        "avg" => Function::Avg,
        "min" => Function::Min,
        "max" => Function::Max,
        _ => {
            let digits = name
                .strip_prefix('p')
                .filter(|rest| rest.chars().all(|digit| digit.is_ascii_digit() || digit == '.'))?;
            let percent = digits.parse().ok().filter(|percent: &f64| *percent <= 100.0 && !digits.ends_with('.'))?;
            Function::Percentile((percent * 1000.0).round() as u32)
        }
    })
}

/// Returns true if a function can be applied to values of this type.
fn takes(function: Function, kind: ColumnType) -> bool {
    match (function, kind) {
        (Function::Count | Function::Distinct, _) => true,
        (_, ColumnType::Text) | (Function::Sum | Function::Avg, ColumnType::Time) => false,
        _ => true,
    }
}

//! The condition of a `where` stage, and what it means for a value.

use std::ops::Range;

use memchr::memmem;
use whyred_model::{Blame, Class, Conclusion, VerdictKind, fold, time};

use super::{Column, ColumnType, Origin};
use crate::Field;

/// A condition on a row.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    And(Vec<Condition>),
    Or(Vec<Condition>),
    Not(Box<Condition>),
    Compare(Box<Comparison>),
}

/// Compares a column with a value or with another column.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub column: Column,
    pub operator: Operator,
    pub operand: Operand,
}

/// How the two sides of a comparison must stand to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
    /// The text on the left contains that on the right, in any letter case.
    Contains,
}

/// The right side of a comparison. `typed` is how the query spells it.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Text(String),
    Number {
        typed: String,
        number: f64,
    },
    /// A period such as a day, in microseconds since 1970.
    Time {
        typed: String,
        period: Range<i64>,
    },
    Column(Column),
}

impl Condition {
    /// Builds the condition that a column has exactly this value, if a query can say that.
    pub fn equal_to(column: &Column, value: &str) -> Option<Self> {
        let operand = Operand::literal(column, Operator::Equal, value).ok()?;
        Some(Self::Compare(Box::new(Comparison { column: column.clone(), operator: Operator::Equal, operand })))
    }

    /// Returns every comparison, left to right.
    pub fn comparisons(&self) -> Vec<&Comparison> {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().flat_map(Self::comparisons).collect(),
            Self::Not(inner) => inner.comparisons(),
            Self::Compare(comparison) => vec![comparison],
        }
    }

    /// Returns every column that the condition reads.
    pub fn columns(&self) -> Vec<&Column> {
        let mut columns = Vec::new();
        for comparison in self.comparisons() {
            columns.push(&comparison.column);
            if let Operand::Column(other) = &comparison.operand {
                columns.push(other);
            }
        }
        columns
    }

    /// Returns true if the condition holds. `test` says whether one comparison does.
    pub fn holds(&self, test: &impl Fn(&Comparison) -> bool) -> bool {
        match self {
            Self::And(parts) => parts.iter().all(|part| part.holds(test)),
            Self::Or(parts) => parts.iter().any(|part| part.holds(test)),
            Self::Not(inner) => !inner.holds(test),
            Self::Compare(comparison) => test(comparison),
        }
    }
}

impl Operator {
    /// Returns true if two numbers stand in this relation.
    pub fn holds_for_numbers(self, left: f64, right: f64) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::AtMost => left <= right,
            Self::Greater => left > right,
            Self::AtLeast => left >= right,
            Self::Contains => false,
        }
    }

    /// Returns true if a time stands in this relation to a whole period.
    pub fn holds_for_time(self, time: i64, period: &Range<i64>) -> bool {
        let nearest = time.clamp(period.start, period.end - 1);
        self.holds_for_numbers((time - nearest).signum() as f64, 0.0)
    }

    /// Returns true if two texts stand in this relation. Texts have no order.
    pub fn holds_for_texts(self, left: &str, right: &str) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Contains => memmem::find(&fold(left), &fold(right)).is_some(),
            Self::Less | Self::AtMost | Self::Greater | Self::AtLeast => false,
        }
    }

    /// Returns true for `<`, `<=`, `>` and `>=`.
    pub fn is_ordering(self) -> bool {
        matches!(self, Self::Less | Self::AtMost | Self::Greater | Self::AtLeast)
    }
}

impl Operand {
    /// Reads a value as the type of the column that it is compared with. The error says what would work.
    pub(super) fn literal(column: &Column, operator: Operator, typed: &str) -> Result<Self, String> {
        let name = &column.name;
        let number = |number: Option<f64>, advice: &str| match number {
            Some(number) => Ok(Self::Number { typed: typed.to_owned(), number }),
            None => Err(format!("compare `{name}` with {advice}")),
        };
        match column.kind {
            ColumnType::Text if operator.is_ordering() => Err(format!("`{name}` is text; compare it with =, != or ~")),
            ColumnType::Text | ColumnType::Untyped | ColumnType::Capture if operator == Operator::Contains => {
                Ok(Self::Text(typed.to_owned()))
            }
            ColumnType::Text | ColumnType::Untyped | ColumnType::Capture if !operator.is_ordering() => {
                known_value(column, typed).map(Self::Text)
            }
            _ if operator == Operator::Contains => Err(format!("`~` looks for text, and `{name}` is not text")),
            ColumnType::Text | ColumnType::Untyped | ColumnType::Capture | ColumnType::Number => {
                number(parse_number(typed), "a number")
            }
            ColumnType::Duration => {
                let with_unit = || time::parse_duration(typed).ok().map(|duration| duration.as_secs_f64());
                number(parse_number(typed).or_else(with_unit), "seconds, or with a duration such as 10m or 1h30m")
            }
            ColumnType::Rate => {
                let percent = typed.strip_suffix('%').and_then(|digits| parse_number(&format!("{digits}e-2")));
                let share = parse_number(typed).filter(|share| *share <= 1.0);
                number(percent.or(share), "a percentage such as 20%, or with a share from 0 to 1")
            }
            ColumnType::Time => {
                let period = time::parse_period(typed)?;
                let period = period.start.as_microsecond()..period.end.as_microsecond();
                Ok(Self::Time { typed: typed.to_owned(), period })
            }
        }
    }
}

/// Returns a value as its column spells it. For a column with a fixed set of values, any other value is an error.
fn known_value(column: &Column, typed: &str) -> Result<String, String> {
    match &column.origin {
        Origin::Field(Field::Conclusion) | Origin::StepConclusion => Ok(typed.parse::<Conclusion>()?.name().to_owned()),
        Origin::Field(Field::Class) => Ok(typed.parse::<Class>()?.name().to_owned()),
        Origin::Field(Field::Blame) => Ok(typed.parse::<Blame>()?.name().to_owned()),
        Origin::Verdict => {
            let names = Vec::from_iter(VerdictKind::ALL.iter().map(|kind| kind.name()));
            let name = names.iter().find(|name| name.eq_ignore_ascii_case(typed));
            name.map(|&name| name.to_owned()).ok_or_else(|| format!("a verdict is one of {}", names.join(", ")))
        }
        _ => Ok(typed.to_owned()),
    }
}

/// Reads a decimal number such as `12`, `-0.5` or `1e6`. Anything else, `NaN` and `1,5` included, is no number.
pub fn parse_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

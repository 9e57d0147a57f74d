//! Writes stages so that parsing gives them back.

use std::fmt::{self, Display};

use super::{Column, Comparison, Condition, Grouping, Operand, Operator, Origin, Stage, Stages, Statistic, Summary};
use crate::paste::escape_for_cleaning;
use crate::print::quoted;

impl Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for (index, stage) in self.iter().enumerate() {
            let is_implied =
                *stage == Stage::Lines && matches!(self.get(index + 1), Some(Stage::Group(next)) if next.is_patterns());
            if !is_implied {
                text += &format!(" | {stage}");
            }
        }
        f.write_str(&escape_for_cleaning(text))
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lines => f.write_str("lines"),
            Self::Steps => f.write_str("steps"),
            Self::Tests => f.write_str("tests"),
            Self::Count => f.write_str("count"),
            Self::Group(grouping) => write!(f, "{grouping}"),
            Self::Where(condition) => write!(f, "where {condition}"),
            Self::Sort(keys) => {
                // `sort by` is the same as `sort`, so a column of that name needs the word in front of it.
                let filler = if keys[0].column.name.eq_ignore_ascii_case("by") { "by " } else { "" };
                let keys =
                    keys.iter().map(|key| format!("{} {}", key.column, if key.is_descending { "desc" } else { "asc" }));
                write!(f, "sort {filler}{}", list(keys))
            }
            Self::Limit(limit) => write!(f, "limit {limit}"),
        }
    }
}

impl Grouping {
    /// Returns true for the groups of `| patterns`.
    pub fn is_patterns(&self) -> bool {
        self.summary == Summary::Count && self.keys.first().is_some_and(|key| key.origin == Origin::Pattern)
    }
}

impl Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, keys) = match (&self.summary, self.period()) {
            _ if self.is_patterns() => ("patterns".to_owned(), &self.keys[1..]),
            (Summary::Count, Some((0, seconds))) => (format!("timeline {}", period(seconds)), &self.keys[1..]),
            (Summary::Count, _) => ("count".to_owned(), &self.keys[..]),
            (Summary::Rate, _) => ("rate".to_owned(), &self.keys[..]),
            (Summary::Stats(statistics), _) => (format!("stats {}", list(statistics)), &self.keys[..]),
        };
        if keys.is_empty() { f.write_str(&start) } else { write!(f, "{start} by {}", list(keys)) }
    }
}

impl Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name == self.call { f.write_str(&self.call) } else { write!(f, "{} as {}", self.call, self.name) }
    }
}

impl Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin {
            Origin::Period { seconds, .. } => write!(f, "time({})", period(seconds)),
            _ => f.write_str(&self.name),
        }
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |inner: &Self| match (self, inner) {
            (_, Self::Compare(_) | Self::Not(_)) | (Self::Or(_), Self::And(_)) => inner.to_string(),
            (_, Self::And(_) | Self::Or(_)) => format!("({inner})"),
        };
        match self {
            Self::And(parts) => f.write_str(&Vec::from_iter(parts.iter().map(part)).join(" AND ")),
            Self::Or(parts) => f.write_str(&Vec::from_iter(parts.iter().map(part)).join(" OR ")),
            Self::Not(inner) => write!(f, "NOT {}", part(inner)),
            Self::Compare(comparison) => write!(f, "{comparison}"),
        }
    }
}

impl Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symbol = match self.operator {
            Operator::Equal => "=",
            Operator::NotEqual => "!=",
            Operator::Less => "<",
            Operator::AtMost => "<=",
            Operator::Greater => ">",
            Operator::AtLeast => ">=",
            Operator::Contains => "~",
        };
        let is_plain = |letter: char| letter.is_alphanumeric() || ".:+-%".contains(letter);
        let right = match &self.operand {
            Operand::Number { typed, .. } | Operand::Time { typed, .. } if typed.chars().all(is_plain) => typed.clone(),
            Operand::Number { typed, .. } | Operand::Time { typed, .. } | Operand::Text(typed) => quoted(typed),
            Operand::Column(column) => column.to_string(),
        };
        write!(f, "{} {symbol} {right}", self.column)
    }
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// Writes a number of seconds in the largest unit that divides it.
fn period(seconds: i64) -> String {
    let units = [(604_800, 'w'), (86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

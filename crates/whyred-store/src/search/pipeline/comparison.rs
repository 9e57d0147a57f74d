//! Applies the condition of a `where` to a row.

use std::ops::ControlFlow;

use whyred_query::{Column, Comparison, Condition, Operand, Operator};

use super::captures::{Captured, Families, each_combination, join_equal};
use super::row::{Row, Value, Values};
use crate::{Deadline, Result};

/// The operator of `where`.
pub(super) struct RowFilter<'a> {
    condition: &'a Condition,
    /// The families of the captures that the condition reads.
    families_read: Vec<usize>,
}

impl<'a> RowFilter<'a> {
    pub(super) fn new(condition: &'a Condition, families: &Families) -> Self {
        let slots = condition.columns().into_iter().filter_map(|column| families.slot(column));
        let mut families_read = Vec::from_iter(slots.map(|slot| slot.family));
        families_read.sort_unstable();
        families_read.dedup();
        Self { condition, families_read }
    }

    /// Returns true if the row meets the condition. A condition on captures is tried on each match, and the row then
    /// keeps only the matches that meet it.
    pub(super) fn keeps(&self, row: &mut Row, families: &Families, deadline: Deadline<'_>) -> Result<bool> {
        if self.families_read.is_empty() {
            return Ok(self.condition.holds(&|comparison| holds(comparison, &|column| row.values(column))));
        }
        if self.families_read.len() > 1 {
            join_equal(&mut row.captured);
        }
        let of_family = |&family: &usize| {
            Vec::from_iter((0..row.captured.len()).filter(|&index| row.captured[index].capture.family == family))
        };
        let candidates = Vec::from_iter(self.families_read.iter().map(of_family));
        let mut is_kept =
            Vec::from_iter(row.captured.iter().map(|captured| !self.families_read.contains(&captured.capture.family)));
        let mut has_passed = false;
        each_combination(&Vec::from_iter(candidates.iter().map(Vec::len)), deadline, |picks| {
            let picked = || candidates.iter().zip(picks).filter_map(|(indexes, &pick)| indexes.get(pick).copied());
            let values = |column: &Column| match families.slot(column) {
                Some(slot) => picked().filter_map(|index| Captured::value(&row.captured[index], slot)).collect(),
                None => row.values(column),
            };
            if self.condition.holds(&|comparison| holds(comparison, &values)) {
                has_passed = true;
                picked().for_each(|index| is_kept[index] = true);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let mut is_kept = is_kept.into_iter();
        row.captured.retain(|_| is_kept.next().unwrap_or_default());
        Ok(has_passed)
    }
}

/// Returns true if any value of the column passes. For `!=`, the column must have values, and all of them must pass.
fn holds(Comparison { column, operator, operand }: &Comparison, values: &impl Fn(&Column) -> Values) -> bool {
    let passes = |value: &Value| {
        let compare = |other: f64| value.number().is_some_and(|number| operator.holds_for_numbers(number, other));
        match (operand, value) {
            (Operand::Text(wanted), Value::Text(text)) => operator.holds_for_texts(text, wanted),
            (Operand::Text(_), Value::Number(_)) => false,
            (Operand::Number { number, .. }, _) => compare(*number),
            (Operand::Time { period, .. }, _) => {
                value.number().is_some_and(|time| operator.holds_for_time(time as i64, period))
            }
            (Operand::Column(other), _) => values(other).iter().filter_map(Value::number).any(compare),
        }
    };
    let own = values(column);
    if *operator == Operator::NotEqual { !own.is_empty() && own.iter().all(passes) } else { own.iter().any(passes) }
}

//! Pushes rows through the operators of some stages, and collects those that come out.

use std::ops::ControlFlow;

use whyred_query::{Column, ColumnType, Grouping, RowKind, SortKey, Stage, Summary, parse_number};

use super::aggregator::{Aggregator, in_default_order};
use super::budget::Budget;
use super::captures::Families;
use super::comparison::RowFilter;
use super::row::{Row, RowPosition, Sorted, Value};
use super::value_notes::{ValueNotes, missing_keys};
use crate::search::request::Search;
use crate::{Deadline, Result, SortValue};

/// A page of rows ends once they take this many bytes, however few they are.
const PAGE_BYTES: usize = 8 << 20;
/// A sort that keeps only its first rows drops the others once it has twice as many, and at least this many.
const MIN_ROWS_BEFORE_DROPPING: usize = 1024;

/// `| count` is a grouping without keys.
static ALL_ROWS: Grouping = Grouping { input: RowKind::Groups, keys: Vec::new(), summary: Summary::Count };

/// The operators of some stages, and the rows that have come out of the last.
pub(super) struct Chain<'a> {
    /// The operators that may still get rows, each with the notes on its values.
    operators: Vec<(Operator<'a>, ValueNotes<'a>)>,
    families: Families,
    budget: &'a Budget,
    deadline: Deadline<'a>,
    /// The page that the rows are for. Without one, all rows are collected.
    page: Option<Page<'a>>,
    rows: Vec<Row>,
    has_had_rows: bool,
}

enum Operator<'a> {
    Where(RowFilter<'a>),
    Sort(Sorter<'a>),
    /// Holds the number of rows that may still pass.
    Limit(usize),
    Group(&'a Grouping, Box<Aggregator<'a>>),
}

/// The part of the result that a reply takes.
struct Page<'a> {
    after: Option<&'a RowPosition>,
    size: usize,
    bytes: usize,
    /// A row came that did not fit.
    has_more: bool,
}

/// The operator of `sort`.
struct Sorter<'a> {
    keys: &'a [SortKey],
    rows: Vec<Row>,
    /// The number of first rows that later stages can use.
    wanted: usize,
    /// The rows up to this position are on earlier pages.
    after: Option<&'a RowPosition>,
}

impl<'a> Chain<'a> {
    /// Builds the chain of stages that do not turn jobs into their parts. It collects all rows that come out.
    pub(super) fn new(stages: &'a [Stage], families: &Families, budget: &'a Budget, deadline: Deadline<'a>) -> Self {
        let operator = |(index, stage): (usize, &'a Stage)| {
            let later = &stages[index + 1..];
            let grouping = |grouping| {
                Operator::Group(grouping, Aggregator::new(grouping, families, budget.most_groups(later)).into())
            };
            let operator = match stage {
                Stage::Where(condition) => Operator::Where(RowFilter::new(condition, families)),
                Stage::Sort(keys) => {
                    let wanted = if let Some(&Stage::Limit(limit)) = later.first() { limit } else { usize::MAX };
                    Operator::Sort(Sorter { keys, rows: Vec::new(), wanted, after: None })
                }
                Stage::Limit(limit) => Operator::Limit(*limit),
                Stage::Group(own) => grouping(own),
                Stage::Count => grouping(&ALL_ROWS),
                Stage::Lines | Stage::Steps | Stage::Tests => unreachable!("a scan runs these itself"),
            };
            (operator, ValueNotes::new(stage))
        };
        let operators = stages.iter().enumerate().map(operator).collect();
        Self {
            operators,
            families: families.clone(),
            budget,
            deadline,
            page: None,
            rows: Vec::new(),
            has_had_rows: false,
        }
    }

    /// Builds the chain of a query's last stages. If the result is jobs or their parts, it collects one page of them.
    pub(super) fn for_result(
        stages: &'a [Stage],
        families: &Families,
        search: &Search<'a>,
        budget: &'a Budget,
    ) -> Self {
        let all = &search.query.stages;
        if all.result() == RowKind::Groups {
            return Self::new(stages, families, budget, search.deadline);
        } else if all.result() == RowKind::Count {
            let end = stages.iter().position(|stage| *stage == Stage::Count).map_or(0, |count| count + 1);
            return Self::new(&stages[..end], families, budget, search.deadline);
        }
        // A final limit is applied to the page, so that a later page need not make the rows before it again.
        let mut chain =
            Self::new(&stages[..stages.len() - usize::from(all.limit().is_some())], families, budget, search.deadline);
        let (after, rows_given) = search.after_row().unwrap_or_default();
        let size = all.limit().map_or(usize::MAX, |limit| limit.saturating_sub(rows_given)).min(search.limit);
        if let Some((Operator::Sort(sorter), _)) = chain.operators.last_mut() {
            (sorter.wanted, sorter.after) = (size + 1, after);
        }
        Self { page: Some(Page { after, size, bytes: 0, has_more: false }), ..chain }
    }

    /// Takes the next row. Breaks if no later row can change the result.
    pub(super) fn push(&mut self, mut row: Row) -> Result<ControlFlow<()>> {
        self.has_had_rows = true;
        let mut flow = ControlFlow::Continue(());
        for (operator, notes) in &mut self.operators {
            notes.observe(&row, &self.families);
            match operator {
                Operator::Where(filter) if filter.keeps(&mut row, &self.families, self.deadline)? => {}
                Operator::Where(_) => return Ok(flow),
                Operator::Sort(sorter) => return sorter.push(row, &self.families, self.budget).map(|()| flow),
                Operator::Limit(0) => return Ok(ControlFlow::Break(())),
                Operator::Limit(left) => {
                    *left -= 1;
                    if *left == 0 {
                        flow = ControlFlow::Break(());
                    }
                }
                Operator::Group(_, aggregator) => {
                    return aggregator.push(&row, self.budget, self.deadline).map(|()| flow);
                }
            }
        }
        if let Some(page) = &mut self.page {
            if !is_ahead(&row, page.after) {
                return Ok(flow);
            } else if self.rows.len() == page.size || page.bytes >= PAGE_BYTES {
                page.has_more = true;
                return Ok(ControlFlow::Break(()));
            }
            page.bytes += row.size();
        }
        self.rows.push(row);
        Ok(flow)
    }

    /// Takes rows until one breaks.
    pub(super) fn push_all(&mut self, rows: impl IntoIterator<Item = Row>) -> Result<ControlFlow<()>> {
        for row in rows {
            if self.push(row)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Returns true if no row has been pushed.
    pub(super) fn has_had_no_rows(&self) -> bool {
        !self.has_had_rows
    }

    /// Takes out the rows that have come out so far.
    pub(super) fn take_rows(&mut self) -> Vec<Row> {
        std::mem::take(&mut self.rows)
    }

    /// Lets each sort and grouping pass on what it holds. Returns the rows that have come out, and true if the page
    /// could not take all.
    pub(super) fn finish(mut self, warnings: &mut Vec<String>) -> Result<(Vec<Row>, bool)> {
        self.deadline = self.deadline.for_hits();
        while !self.operators.is_empty() {
            let (operator, notes) = self.operators.remove(0);
            warnings.extend(notes.warnings());
            match operator {
                Operator::Sort(mut sorter) => {
                    sorter.keep_wanted(self.budget);
                    self.budget.refund(sorter.rows.iter().map(Row::size).sum());
                    _ = self.push_all(sorter.rows)?;
                }
                Operator::Group(grouping, aggregator) => {
                    let groups = aggregator.finish();
                    warnings.extend(missing_keys(grouping, &groups));
                    _ = self.push_all(in_default_order(grouping, groups))?;
                }
                Operator::Where(_) | Operator::Limit(_) => {}
            }
        }
        Ok((self.rows, self.page.is_some_and(|page| page.has_more)))
    }
}

impl Sorter<'_> {
    fn push(&mut self, mut row: Row, families: &Families, budget: &Budget) -> Result<()> {
        let own =
            Vec::from_iter(self.keys.iter().map(|key| Sorted(sort_value(&row, key, families), key.is_descending)));
        row.sorted_by.splice(..0, own);
        if !is_ahead(&row, self.after) {
            return Ok(());
        }
        budget.spend(row.size())?;
        self.rows.push(row);
        if self.rows.len() >= self.wanted.saturating_mul(2).max(MIN_ROWS_BEFORE_DROPPING) {
            self.keep_wanted(budget);
        }
        Ok(())
    }

    /// Sorts the rows, and drops those that no later stage can use.
    fn keep_wanted(&mut self, budget: &Budget) {
        self.rows.sort_by(|one, other| one.sorted_by.cmp(&other.sorted_by));
        budget.refund(self.rows.drain(self.wanted.min(self.rows.len())..).map(|row| row.size()).sum());
    }
}

fn is_ahead(row: &Row, after: Option<&RowPosition>) -> bool {
    after.is_none_or(|after| row.position().is_some_and(|position| position.is_after(after)))
}

/// Returns what a row sorts by. Of a field's values that is the first, and of a capture's the one that sorts first.
fn sort_value(row: &Row, SortKey { column, is_descending }: &SortKey, families: &Families) -> Option<SortValue> {
    let Some(slot) = families.slot(column) else {
        return row.values(column).first().map(|value| sortable(value, column));
    };
    let values = row.captured.iter().filter_map(|captured| Some(sortable(&captured.value(slot)?, column)));
    if *is_descending { values.max() } else { values.min() }
}

/// A number with a fraction only counts as one in a capture. In a field, `3.10` is more likely a version.
fn sortable(value: &Value, column: &Column) -> SortValue {
    match value {
        Value::Number(number) => SortValue::of_fraction(*number),
        Value::Text(text) if column.kind == ColumnType::Capture => {
            parse_number(text).map_or_else(|| SortValue::Text(text.to_lowercase()), SortValue::of_fraction)
        }
        Value::Text(text) => SortValue::of(text),
    }
}

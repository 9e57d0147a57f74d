//! Tells of the values that a stage had to leave out, or did not find.

use whyred_model::Conclusion;
use whyred_query::{Column, ColumnType, Field, Function, Grouping, Operand, Origin, RowKind, Stage};
use whyred_triage::count;

use super::captures::Families;
use super::row::{GroupRow, Row, Subject, Value};

const MAX_EXAMPLE_CHARS: usize = 40;

/// Counts, for each column that a stage needs numbers from, the values that are not numbers or are not known.
pub(super) struct ValueNotes<'a> {
    columns: Vec<LeftOut<'a>>,
    /// What the rows are that the stage takes.
    rows: RowKind,
}

struct LeftOut<'a> {
    column: &'a Column,
    count: u64,
    /// The first value that was not a number.
    example: Option<Value>,
}

impl<'a> ValueNotes<'a> {
    pub(super) fn new(stage: &'a Stage) -> Self {
        let mut wanted: Vec<&Column> = Vec::new();
        let mut rows = RowKind::Jobs;
        match stage {
            Stage::Group(grouping) => {
                let of_numbers = grouping
                    .statistics()
                    .iter()
                    .filter(|own| !matches!(own.function, Function::Count | Function::Distinct));
                wanted.extend(of_numbers.filter_map(|statistic| statistic.argument.as_ref()));
                wanted.retain(|column| column.kind.may_be_number() || column.kind == ColumnType::Duration);
                rows = grouping.input;
            }
            Stage::Where(condition) => {
                let of_numbers =
                    condition.comparisons().into_iter().filter(|own| !matches!(own.operand, Operand::Text(_)));
                wanted.extend(
                    of_numbers.map(|comparison| &comparison.column).filter(|column| column.kind.may_be_number()),
                );
            }
            Stage::Lines | Stage::Steps | Stage::Tests | Stage::Count | Stage::Sort(_) | Stage::Limit(_) => {}
        }
        let mut columns: Vec<LeftOut<'_>> = Vec::new();
        for column in wanted {
            if columns.iter().all(|earlier| earlier.column != column) {
                columns.push(LeftOut { column, count: 0, example: None });
            }
        }
        Self { columns, rows }
    }

    /// Looks at a row that the stage takes.
    pub(super) fn observe(&mut self, row: &Row, families: &Families) {
        for LeftOut { column, count, example } in &mut self.columns {
            if column.kind == ColumnType::Duration {
                let was_skipped =
                    matches!(&row.subject, Subject::Step(_, own) if own.step.conclusion == Conclusion::Skipped);
                *count += u64::from(!was_skipped && row.values(column).is_empty());
                continue;
            }
            let slot = families.slot(column);
            let captured = row.captured.iter().filter_map(|captured| Some((captured.value(slot?)?, captured.times)));
            for (value, times) in captured.chain(row.values(column).into_iter().map(|value| (value, 1))) {
                if value.number().is_none() {
                    *count += times;
                    example.get_or_insert(value);
                }
            }
        }
    }

    /// Returns a note for each column that had values to leave out.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter(|left_out| left_out.count > 0).map(|LeftOut { column, count: number, example }| {
            let name = &column.name;
            let (is, has, was, a_number) =
                if *number == 1 { ("is", "has", "was", "a number") } else { ("are", "have", "were", "numbers") };
            match example {
                Some(value) => {
                    let example: String = value.written(column.kind).chars().take(MAX_EXAMPLE_CHARS).collect();
                    format!(
                        "{} of `{name}` {is} not {a_number}, such as {example:?}, and {was} left out",
                        count(*number, "value")
                    )
                }
                None => {
                    format!("{} {has} no `{name}`, and {was} left out of its figures", count(*number, self.rows.noun()))
                }
            }
        })
    }
}

/// Returns a warning for each field among the keys that no job of the groups has.
pub(super) fn missing_keys(grouping: &Grouping, groups: &[GroupRow]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (position, key) in grouping.keys.iter().enumerate() {
        let Origin::Field(field) = &key.origin else { continue };
        if !groups.is_empty() && groups.iter().all(|group| group.key[position].is_none()) {
            let is_axis = matches!(field, Field::Axis(_));
            let advice = if is_axis { "; values without an axis name go by position, as in matrix.1" } else { "" };
            warnings.push(format!("none of these jobs has {field}{advice}"));
        }
    }
    warnings
}

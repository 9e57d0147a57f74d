//! Lays groups, steps and tests out as a table of text, which the terminal and the pages each draw.

use jiff::Timestamp;
use serde_json::Value;
use whyred_model::Conclusion;
use whyred_query::{Column, ColumnType, Grouping, RowKind, Summary};
use whyred_store::{Group, JobFields, StepRow, TestRow};

use super::number;
use super::text::{day, duration, minute, second};
use crate::links::NONE;

const DAY_SECONDS: i64 = 86_400;
/// Stands for a figure that is not known.
const UNKNOWN: &str = "-";

/// A table whose first columns name a row, and whose next ones answer the query. A bar and details follow.
pub struct Table {
    pub headings: Vec<Heading>,
    pub rows: Vec<TableRow>,
    /// The number of columns that name a row.
    pub key_count: usize,
    /// The number of columns before the bar.
    pub bar_position: usize,
}

/// The heading of a column. Numbers are aligned to the right.
pub struct Heading {
    pub text: String,
    pub is_number: bool,
}

/// One row of a [`Table`].
pub struct TableRow {
    pub cells: Vec<String>,
    /// The length of the bar, from 0 to 1. It is the rate, or else the row's share of the greatest figure.
    pub share: f64,
}

impl Table {
    /// Lays out the groups that a stage has made.
    pub fn of_groups(grouping: &Grouping, groups: &[Group]) -> Self {
        let mut table =
            Self::with_bars(groups.iter().map(|group| figure(grouping, group)), grouping.summary == Summary::Rate);
        let is_daily =
            groups.iter().filter_map(|group| group.key.get("time")?.as_ref()).all(|time| time.ends_with("T00:00:00Z"));
        let is_daily = grouping.period().map_or(is_daily, |(_, seconds)| seconds % DAY_SECONDS == 0);
        for key in &grouping.keys {
            table.add(&key.name, false, groups, |group| key_text(key, group.key[&key.name].as_deref(), is_daily));
        }
        table.key_count = table.headings.len();
        for statistic in grouping.statistics() {
            let kind = statistic.result_type();
            table.add(&statistic.name, true, groups, |group| match &group.values[&statistic.name] {
                Value::String(time) => time.parse().map_or_else(|_| time.clone(), second),
                value => value.as_f64().map_or(UNKNOWN.to_owned(), |number| quantity(number, kind)),
            });
        }
        let add_count = |table: &mut Self| {
            table.add(&format!("{}s", grouping.input.noun()), true, groups, |group| number(group.count))
        };
        if grouping.statistics().is_empty() {
            add_count(&mut table);
        }
        if grouping.summary == Summary::Rate {
            table.add("of", true, groups, |group| number(group.of.unwrap_or_default()));
            table.add("rate", true, groups, |group| {
                quantity(figure(grouping, group).unwrap_or_default(), ColumnType::Rate)
            });
        }
        table.bar_position = table.headings.len();
        if !grouping.statistics().is_empty() {
            add_count(&mut table);
            return table;
        }
        if grouping.input.is_part_of_job() {
            table.add("jobs", true, groups, |group| number(group.jobs.unwrap_or_default()));
        }
        if grouping.input != RowKind::Groups {
            table.add("runs", true, groups, |group| number(group.runs.unwrap_or_default()));
        }
        if grouping.period().is_none() && !grouping.is_patterns() {
            table.add("first seen", false, groups, |group| group.first_seen.map(day).unwrap_or_default());
            table.add("last seen", false, groups, |group| group.last_seen.map(day).unwrap_or_default());
        }
        table
    }

    /// Lays out steps, with bars for their durations.
    pub fn of_steps(steps: &[&StepRow]) -> Self {
        let mut table = Self::of_parts(steps, |step| (&step.name, step.conclusion, step.duration));
        table.add("started", false, steps, |step| step.started.map_or(UNKNOWN.to_owned(), minute));
        table.add_jobs(&Vec::from_iter(steps.iter().map(|step| &step.job)));
        table
    }

    /// Lays out the results of tests, with bars for their durations.
    pub fn of_test_results(tests: &[&TestRow]) -> Self {
        let mut table = Self::of_parts(tests, |test| (&test.name, test.conclusion, test.duration));
        table.add("attempts", true, tests, |test| test.attempts.to_string());
        table.add("created", false, tests, |test| minute(test.job.created));
        table.add_jobs(&Vec::from_iter(tests.iter().map(|test| &test.job)));
        table
    }

    /// Starts a table with the name, the conclusion and the duration of each step or test.
    fn of_parts<T>(parts: &[&T], facts: fn(&T) -> (&String, Conclusion, Option<f64>)) -> Self {
        let mut table = Self::with_bars(parts.iter().map(|part| facts(part).2), false);
        table.add("name", false, parts, |part| facts(part).0.clone());
        table.key_count = 1;
        table.add("conclusion", false, parts, |part| facts(part).1.to_string());
        table.add("duration", true, parts, |part| {
            facts(part).2.map_or(UNKNOWN.to_owned(), |seconds| quantity(seconds, ColumnType::Duration))
        });
        table.bar_position = table.headings.len();
        table
    }

    fn add_jobs(&mut self, jobs: &[&JobFields]) {
        self.add("job", false, jobs, |job| job.name.clone().unwrap_or_else(|| NONE.to_owned()));
        self.add("job id", false, jobs, |job| job.job_id.to_string());
    }

    /// Starts a table with a row for each figure, and no columns.
    fn with_bars(figures: impl Iterator<Item = Option<f64>> + Clone, are_shares: bool) -> Self {
        let greatest = if are_shares { 1.0 } else { figures.clone().flatten().fold(f64::MIN_POSITIVE, f64::max) };
        let row = |figure: Option<f64>| TableRow {
            cells: Vec::new(),
            share: (figure.unwrap_or_default() / greatest).clamp(0.0, 1.0),
        };
        Self { headings: Vec::new(), rows: figures.map(row).collect(), key_count: 0, bar_position: 0 }
    }

    fn add<T>(&mut self, heading: &str, is_number: bool, items: &[T], cell: impl Fn(&T) -> String) {
        self.headings.push(Heading { text: heading.to_owned(), is_number });
        self.rows.iter_mut().zip(items).for_each(|(row, item)| row.cells.push(cell(item)));
    }
}

/// Returns the number by which a group is drawn: its rate, its first result of `stats`, or its count.
pub fn figure(grouping: &Grouping, group: &Group) -> Option<f64> {
    match grouping.summary {
        Summary::Count => Some(group.count as f64),
        Summary::Rate => Some(group.count as f64 / group.of?.max(1) as f64),
        Summary::Stats(_) => group.values.first()?.1.as_f64(),
    }
}

/// Formats a number of this type for reading: `1,234.5`, `12.5%`, `0.25s` or `3m07s`.
pub fn quantity(value: f64, kind: ColumnType) -> String {
    match kind {
        ColumnType::Rate => format!("{:.1}%", 100.0 * value),
        ColumnType::Duration if (10.0..f64::from(u32::MAX)).contains(&value) => duration(value.round() as u32),
        ColumnType::Duration => format!("{}s", quantity(value, ColumnType::Number)),
        _ if value.abs() >= 1e15 || (value != 0.0 && value.abs() < 1e-4) => format!("{value:.3e}"),
        _ => {
            // A number below 1 keeps three significant digits.
            let places =
                if value.abs() >= 1.0 || value == 0.0 { 2 } else { (2.0 - value.abs().log10().floor()) as usize };
            let digits = format!("{:.places$}", value.abs());
            let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
            let text = format!(
                "{}{}.{fraction}",
                if value < 0.0 { "-" } else { "" },
                number(whole.parse().unwrap_or_default())
            );
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
    }
}

fn key_text(key: &Column, value: Option<&str>, is_daily: bool) -> String {
    let Some(text) = value else { return NONE.to_owned() };
    let has_seconds = |time: Timestamp| time.as_second() % 60 != 0;
    match text.parse().ok().filter(|_| key.kind == ColumnType::Time) {
        Some(time) if is_daily => day(time),
        Some(time) if has_seconds(time) => second(time),
        Some(time) => minute(time),
        None => text.to_owned(),
    }
}

//! Says which columns the rows have at one point of a pipeline, and looks them up by name.

use super::names::nearest;
use super::{Captures, Column, ColumnType, Grouping, Measure, Origin, RowKind, Stage, Summary};
use crate::{Field, Query};

/// Other names of columns. A query may use them, but they are not offered.
const ALIASES: [(&str, &str); 3] = [("is", "conclusion"), ("exit_code", "exit"), ("job_id", "id")];

/// The columns of the rows at one point of a pipeline.
pub(super) struct Schema<'a> {
    pub(super) rows: RowKind,
    /// The columns with fixed names. Of two with one name, the first counts.
    columns: Vec<Column>,
    captures: &'a Captures,
}

impl<'a> Schema<'a> {
    /// Returns the columns of the rows that these stages give.
    pub(super) fn after(stages: &[Stage], captures: &'a Captures) -> Self {
        use ColumnType::{Capture, Duration, Number, Text, Time};
        let last = stages.iter().rfind(|stage| stage.gives().is_some());
        let rows = last.and_then(Stage::gives).unwrap_or(RowKind::Jobs);
        let own = match last {
            Some(Stage::Group(grouping)) => return Self { rows, columns: group_columns(grouping), captures },
            Some(Stage::Count) => {
                let all_jobs = Grouping { input: RowKind::Jobs, keys: Vec::new(), summary: Summary::Count };
                return Self { rows, columns: group_columns(&all_jobs), captures };
            }
            Some(Stage::Lines) => vec![
                Column::new("line", Origin::LineNumber, Number),
                Column::new("time", Origin::Time, Time),
                Column::new("text", Origin::Text, Text),
                Column::new("pattern", Origin::Pattern, Text),
                Column::new("step", Origin::StepName, Text),
            ],
            Some(Stage::Steps) => vec![
                Column::new("name", Origin::StepName, Text),
                Column::new("step", Origin::StepName, Text),
                Column::new("conclusion", Origin::StepConclusion, Text),
                Column::new("duration", Origin::StepDuration, Duration),
                Column::new("started", Origin::Time, Time),
                Column::new("exit", Origin::StepExit, Number),
                Column::new("job_conclusion", Origin::Field(Field::Conclusion), Text),
            ],
            Some(Stage::Tests) => vec![
                Column::new("name", Origin::TestName, Text),
                Column::new("test", Origin::TestName, Text),
                Column::new("conclusion", Origin::TestConclusion, Text),
                Column::new("duration", Origin::TestDuration, Duration),
                Column::new("attempts", Origin::TestAttempts, Number),
                Column::new("job_conclusion", Origin::Field(Field::Conclusion), Text),
            ],
            Some(Stage::Where(_) | Stage::Sort(_) | Stage::Limit(_)) | None => Vec::new(),
        };
        let captured = captures.names.iter().map(|name| Column::new(name, Origin::Capture, Capture));
        let of_job = Field::fixed().map(Column::of_field).chain([Column::new("verdict", Origin::Verdict, Text)]);
        Self { rows, columns: captured.chain(own).chain(of_job).collect(), captures }
    }

    /// Returns the columns of the lines that these jobs have.
    pub(super) fn of_lines(&self) -> Self {
        Self::after(&[Stage::Lines], self.captures)
    }

    /// Returns the column of this name. The error says which names would work.
    pub(super) fn column(&self, name: &str) -> Result<Column, String> {
        let named = |name: &str| self.columns.iter().find(|column| column.name == name).cloned();
        let by_alias = || named(ALIASES.iter().find(|(alias, _)| *alias == name)?.1);
        let keyed = || Field::from_name(name).filter(|_| self.has_jobs()).map(Column::of_field);
        let may_be_captured = self.has_jobs() && self.captures.may_have_more && !name.contains('(');
        let unseen_capture = || may_be_captured.then(|| Column::new(name, Origin::Capture, ColumnType::Capture));
        named(name).or_else(by_alias).or_else(keyed).or_else(unseen_capture).ok_or_else(|| self.unknown(name))
    }

    /// Returns the key `time(…)` for periods of this length.
    pub(super) fn period(&self, seconds: i64) -> Result<Column, String> {
        let key = match self.columns.iter().find(|column| column.kind == ColumnType::Time) {
            _ if self.has_jobs() => None,
            Some(&Column { origin: Origin::Key(position), .. }) => Some(position),
            _ => return Err("these groups have no time; add a `time(…)` key to the stage that makes them".to_owned()),
        };
        Ok(Column::new("time", Origin::Period { seconds, key }, ColumnType::Time))
    }

    /// Returns true if each row belongs to one job, and so has its fields.
    pub(super) fn has_jobs(&self) -> bool {
        self.rows == RowKind::Jobs || self.rows.is_part_of_job()
    }

    fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = Vec::new();
        for column in &self.columns {
            if !names.contains(&column.name.as_str()) {
                names.push(&column.name);
            }
        }
        names
    }

    fn unknown(&self, name: &str) -> String {
        let names = self.names();
        let advice = match (name, self.rows) {
            ("count" | "runs", RowKind::Jobs) => "groups have it, after `| count by`; ".to_owned(),
            ("rate", _) => "groups have it after `| rate by`; ".to_owned(),
            ("line" | "text" | "pattern", RowKind::Jobs) => "lines have it, after `| lines`; ".to_owned(),
            ("name" | "started", RowKind::Jobs) => "steps have it, after `| steps`; ".to_owned(),
            ("time", RowKind::Steps) => "did you mean `started`, or the key `time(1d)`? ".to_owned(),
            ("time", RowKind::Jobs | RowKind::Tests) => "did you mean `created`, or the key `time(1d)`? ".to_owned(),
            _ => match self.misspelt_prefix(name).as_deref().or_else(|| nearest(name, names.iter().copied())) {
                Some(meant) => format!("did you mean `{meant}`? "),
                None if self.has_jobs() && name.chars().all(char::is_alphanumeric) => {
                    format!("for a matrix axis, write `matrix.{name}`; ")
                }
                None => String::new(),
            },
        };
        let keyed =
            if self.has_jobs() { ", matrix.AXIS, label.KEY, version.NAME and the named groups of regexes" } else { "" };
        let there_are = if advice.ends_with("? ") { "There are" } else { "there are" };
        format!("these {}s have no column `{name}`; {advice}{there_are} {}{keyed}", self.rows.noun(), names.join(", "))
    }

    /// Returns `matrix.os` for a name such as `matirx.os`.
    fn misspelt_prefix(&self, name: &str) -> Option<String> {
        let (prefix, key) = name.split_once('.').filter(|(_, key)| self.has_jobs() && !key.is_empty())?;
        Some(format!("{}.{key}", nearest(prefix, ["matrix", "label"].into_iter())?))
    }
}

fn group_columns(grouping: &Grouping) -> Vec<Column> {
    use ColumnType::{Number, Rate, Time};
    let keys =
        grouping.keys.iter().enumerate().map(|(index, key)| Column::new(&key.name, Origin::Key(index), key.kind));
    let mut columns = Vec::from_iter(keys);
    for (index, statistic) in grouping.statistics().iter().enumerate() {
        columns.push(Column::new(&statistic.name, Origin::Statistic(index), statistic.result_type()));
    }
    let is_rate = grouping.summary == Summary::Rate;
    let has_jobs = grouping.input != RowKind::Groups;
    let measures = [
        ("count", Measure::Count, Number, true),
        ("lines", Measure::Count, Number, grouping.input == RowKind::Lines),
        ("steps", Measure::Count, Number, grouping.input == RowKind::Steps),
        ("tests", Measure::Count, Number, grouping.input == RowKind::Tests),
        ("of", Measure::Of, Number, is_rate),
        ("rate", Measure::Rate, Rate, is_rate),
        ("jobs", Measure::Jobs, Number, has_jobs),
        ("runs", Measure::Runs, Number, has_jobs),
        ("first_seen", Measure::FirstSeen, Time, true),
        ("last_seen", Measure::LastSeen, Time, true),
    ];
    let present = measures.into_iter().filter(|&(.., is_present)| is_present);
    columns.extend(present.map(|(name, measure, kind, _)| Column::new(name, Origin::Measure(measure), kind)));
    columns
}

/// Returns the name and the type of each column that a further stage of this query could read. Matrix axes and labels
/// are not among them, since their names come from the data.
pub fn column_names(query: &Query) -> Vec<(String, ColumnType)> {
    let captures = Captures::of(&query.filter);
    let schema = Schema::after(&query.stages, &captures);
    let columns = schema.names().into_iter().filter_map(|name| schema.column(name).ok());
    columns.map(|column| (column.name, column.kind)).collect()
}

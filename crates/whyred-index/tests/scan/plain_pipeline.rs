//! What each stage means, written plainly over rows that are all in memory.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

pub(crate) struct Job {
    pub(crate) name: String,
    /// In seconds. No two jobs have the same.
    pub(crate) created: i64,
    pub(crate) fields: BTreeMap<&'static str, Vec<String>>,
    /// Each line with its time in seconds.
    pub(crate) lines: Vec<(String, i64)>,
    /// Each step's name, conclusion, start and duration.
    pub(crate) steps: Vec<(String, String, i64, i64)>,
}

#[derive(Clone, Default)]
pub(crate) struct Row<'a> {
    pub(crate) job: Option<&'a Job>,
    pub(crate) cells: BTreeMap<String, Vec<String>>,
    /// The groups of each match, with the index of its regex.
    matches: Vec<(usize, BTreeMap<String, String>)>,
    time: Option<i64>,
}

#[derive(Clone, Debug)]
pub(crate) enum Stage {
    Lines,
    Steps,
    /// The keys, and each function with its column and its name.
    Group(Vec<String>, Vec<(&'static str, String, String)>),
    Where(Condition),
    Sort(Vec<(String, bool)>),
    Limit(usize),
}

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Compare(String, &'static str, String),
    Not(Box<Condition>),
    Both(Box<[Condition; 2]>),
    Either(Box<[Condition; 2]>),
}

/// The regexes of a query. No two have a group of the same name.
pub(crate) struct Regexes(pub(crate) Vec<Regex>);

fn number(text: &str) -> Option<f64> {
    text.parse().ok()
}

/// All ways to take one item from each list.
fn product<T: Clone>(lists: Vec<Vec<T>>) -> Vec<Vec<T>> {
    lists.into_iter().fold(vec![Vec::new()], |starts, list| {
        starts
            .iter()
            .flat_map(|start| list.iter().map(|item| [&start[..], std::slice::from_ref(item)].concat()))
            .collect()
    })
}

impl Regexes {
    fn owner(&self, column: &str) -> Option<usize> {
        self.0.iter().position(|regex| regex.capture_names().any(|name| name == Some(column)))
    }

    fn matches<'t>(&self, lines: impl Iterator<Item = &'t String>) -> Vec<(usize, BTreeMap<String, String>)> {
        let mut matches = Vec::new();
        for line in lines {
            for (index, regex) in self.0.iter().enumerate() {
                for found in regex.captures_iter(line) {
                    let groups = regex.capture_names().flatten().map(|name| (name.to_owned(), found[name].to_owned()));
                    matches.push((index, groups.collect()));
                }
            }
        }
        matches
    }

    pub(crate) fn job_row<'a>(&self, job: &'a Job) -> Row<'a> {
        let cells = job.fields.iter().map(|(name, values)| (name.to_string(), values.clone())).collect();
        Row {
            job: Some(job),
            cells,
            matches: self.matches(job.lines.iter().map(|(text, _)| text)),
            time: Some(job.created),
        }
    }

    fn values(&self, row: &Row<'_>, column: &str) -> Vec<String> {
        if let Some(seconds) = column.strip_prefix("time(").and_then(|rest| rest.strip_suffix("s)")) {
            let (seconds, first_monday): (i64, i64) = (seconds.parse().unwrap(), 4 * 86_400);
            return Vec::from_iter(row.time.map(|time| (time - (time - first_monday).rem_euclid(seconds)).to_string()));
        }
        match row.cells.get(column) {
            Some(values) => values.clone(),
            None => row.matches.iter().filter_map(|(_, groups)| groups.get(column).cloned()).collect(),
        }
    }

    pub(crate) fn apply<'a>(&self, stage: &Stage, mut rows: Vec<Row<'a>>) -> Vec<Row<'a>> {
        let with = |row: &Row<'a>, cells: &[(&str, String)]| {
            let mut row = row.clone();
            row.cells.extend(cells.iter().map(|(name, value)| (name.to_string(), vec![value.clone()])));
            row
        };
        match stage {
            Stage::Lines => {
                let lines = rows.iter().flat_map(|row| (1..).zip(&row.job.unwrap().lines).map(move |line| (row, line)));
                let matching = lines
                    .filter(|(_, (_, (text, _)))| self.0.is_empty() || self.0.iter().any(|regex| regex.is_match(text)));
                let line = |(row, (line, (text, time))): (&Row<'a>, (u64, &(String, i64)))| Row {
                    matches: self
                        .matches([text].into_iter())
                        .into_iter()
                        .filter(|own| row.matches.contains(own))
                        .collect(),
                    time: Some(*time),
                    ..with(row, &[("line", line.to_string()), ("text", text.clone())])
                };
                // A line goes with its named matches, if a `where` has dropped them all.
                let has_groups = |matches: &[(usize, BTreeMap<String, String>)]| {
                    matches.iter().any(|(_, groups)| !groups.is_empty())
                };
                let stays =
                    |row: &Row<'_>| has_groups(&row.matches) || !has_groups(&self.matches(row.cells["text"].iter()));
                matching.map(line).filter(stays).collect()
            }
            Stage::Steps => {
                let steps = rows.iter().flat_map(|row| row.job.unwrap().steps.iter().map(move |step| (row, step)));
                let step = |(row, (name, conclusion, start, duration)): (&Row<'a>, &(String, String, i64, i64))| Row {
                    time: Some(*start),
                    ..with(
                        row,
                        &[
                            ("name", name.clone()),
                            ("conclusion", conclusion.clone()),
                            ("duration", duration.to_string()),
                        ],
                    )
                };
                steps.map(step).collect()
            }
            Stage::Group(keys, functions) => self.group(&rows, keys, functions),
            Stage::Where(condition) => rows.into_iter().filter_map(|row| self.narrowed(row, condition)).collect(),
            Stage::Sort(keys) => {
                rows.sort_by(|one, other| {
                    keys.iter().fold(Ordering::Equal, |order, key| order.then(self.compare(one, other, key)))
                });
                rows
            }
            Stage::Limit(limit) => rows.into_iter().take(*limit).collect(),
        }
    }

    /// Returns the row with only the matches that meet the condition, if it meets it at all.
    fn narrowed<'a>(&self, row: Row<'a>, condition: &Condition) -> Option<Row<'a>> {
        let captures = condition.columns().into_iter().filter(|column| !row.cells.contains_key(*column));
        let read = BTreeSet::from_iter(captures.filter_map(|column| self.owner(column)));
        let choices = |&regex: &usize| {
            let own = Vec::from_iter((0..row.matches.len()).filter(|&index| row.matches[index].0 == regex).map(Some));
            if own.is_empty() { vec![None] } else { own }
        };
        let passes = |picks: &Vec<Option<usize>>| {
            let matches = picks.iter().flatten().map(|&index| row.matches[index].clone()).collect();
            let picked = Row { matches, cells: row.cells.clone(), ..Row::default() };
            condition.holds(&|column| self.values(&picked, column))
        };
        let passing = Vec::from_iter(product(read.iter().map(choices).collect()).into_iter().filter(passes));
        let is_kept = |&index: &usize| {
            !read.contains(&row.matches[index].0) || passing.iter().any(|picks| picks.contains(&Some(index)))
        };
        let matches = (0..row.matches.len()).filter(is_kept).map(|index| row.matches[index].clone()).collect();
        (!passing.is_empty()).then_some(Row { matches, ..row })
    }

    fn compare(&self, one: &Row<'_>, other: &Row<'_>, (column, is_descending): &(String, bool)) -> Ordering {
        let order = |one: &String, other: &String| {
            let ascending = match (number(one), number(other)) {
                (Some(one), Some(other)) => one.total_cmp(&other),
                (None, None) => one.to_lowercase().cmp(&other.to_lowercase()),
                (one, other) => other.is_some().cmp(&one.is_some()),
            };
            if *is_descending { ascending.reverse() } else { ascending }
        };
        let value = |row: &Row<'_>| {
            let mut values = self.values(row, column).into_iter();
            if row.cells.contains_key(column) { values.next() } else { values.min_by(order) }
        };
        match (value(one), value(other)) {
            (Some(one), Some(other)) => order(&one, &other),
            (one, other) => one.is_none().cmp(&other.is_none()),
        }
    }

    pub(crate) fn group<'a>(
        &self,
        rows: &[Row<'a>],
        keys: &[String],
        functions: &[(&'static str, String, String)],
    ) -> Vec<Row<'a>> {
        let mut groups: BTreeMap<Vec<Option<String>>, Vec<Row<'a>>> = BTreeMap::new();
        groups.extend(keys.is_empty().then(Default::default));
        for row in rows {
            let is_capture = |key: &str| !row.cells.contains_key(key) && self.owner(key).is_some();
            let distinct = |key: &String| {
                let values = BTreeSet::from_iter(self.values(row, key));
                if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
            };
            for key in product(keys.iter().map(distinct).collect()) {
                let fits = |(regex, groups): &&(usize, BTreeMap<String, String>)| {
                    let mut own =
                        keys.iter().zip(&key).filter(|(name, _)| is_capture(name) && self.owner(name) == Some(*regex));
                    own.all(|(name, value)| groups.get(name) == value.as_ref())
                };
                let member = Row { matches: row.matches.iter().filter(fits).cloned().collect(), ..row.clone() };
                // Two groups of one regex must have their values in the same match.
                if keys.iter().zip(&key).all(|(name, value)| value.is_none() || !self.values(&member, name).is_empty())
                {
                    groups.entry(key).or_default().push(member);
                }
            }
        }
        let summary = |(key, members): (Vec<Option<String>>, Vec<Row<'a>>)| {
            let name = |key: &String| if key.starts_with("time(") { "time".to_owned() } else { key.clone() };
            let mut cells = BTreeMap::from_iter(keys.iter().map(name).zip(key.into_iter().map(Vec::from_iter)));
            let jobs = members.iter().filter_map(|row| row.job);
            cells.insert("count".to_owned(), vec![members.len().to_string()]);
            cells.insert(
                "jobs".to_owned(),
                vec![BTreeSet::from_iter(jobs.clone().map(|job| job.created)).len().to_string()],
            );
            cells.insert(
                "runs".to_owned(),
                vec![BTreeSet::from_iter(jobs.map(|job| &job.fields["run"])).len().to_string()],
            );
            for (function, column, name) in functions {
                let values =
                    Vec::from_iter(members.iter().flat_map(|row| {
                        if column.is_empty() { vec![String::new()] } else { self.values(row, column) }
                    }));
                cells.insert(
                    name.clone(),
                    Vec::from_iter(statistic(function, &values).map(|result| result.to_string())),
                );
            }
            Row { cells, ..Row::default() }
        };
        let first_result = functions.first().map(|(.., name)| name.as_str());
        self.in_default_order(groups.into_iter().map(summary).collect(), keys, first_result)
    }

    pub(crate) fn in_default_order<'a>(
        &self,
        mut groups: Vec<Row<'a>>,
        keys: &[String],
        figure: Option<&str>,
    ) -> Vec<Row<'a>> {
        let key = |row: &Row<'_>, name: &String| {
            let value = row.cells.get(name).and_then(|values| values.first()).cloned();
            let is_number = ["exit", "duration", "line", "count"].contains(&name.as_str());
            (value.is_none(), value.as_ref().filter(|_| is_number).map(|text| text.parse::<i64>().unwrap()), value)
        };
        groups.sort_by_key(|row| Vec::from_iter(keys.iter().map(|name| key(row, name))));
        let time = keys.iter().any(|key| key.starts_with("time(")).then_some(("time", false));
        let order = time.into_iter().chain(figure.map(|name| (name, true))).chain([("count", true)]);
        self.apply(&Stage::Sort(order.map(|(name, is_descending)| (name.to_owned(), is_descending)).collect()), groups)
    }
}

fn statistic(function: &str, values: &[String]) -> Option<f64> {
    let mut numbers = Vec::from_iter(values.iter().filter_map(|value| number(value)));
    numbers.sort_by(f64::total_cmp);
    let sum = numbers.iter().copied().reduce(|sum, number| sum + number);
    match function {
        "count" => Some(values.len() as f64),
        "distinct" => Some(BTreeSet::from_iter(values).len() as f64),
        "sum" => sum,
        "avg" => format!("{:.11e}", sum? / numbers.len() as f64).parse().ok(),
        "min" => numbers.first().copied(),
        "max" => numbers.last().copied(),
        percentile => {
            let percent: usize = percentile[1..].parse().unwrap();
            (1..=numbers.len()).find(|rank| rank * 100 >= percent * numbers.len()).map(|rank| numbers[rank - 1])
        }
    }
}

impl Condition {
    fn columns(&self) -> Vec<&str> {
        match self {
            Self::Compare(column, ..) => vec![column],
            Self::Not(inner) => inner.columns(),
            Self::Both(pair) | Self::Either(pair) => pair.iter().flat_map(Self::columns).collect(),
        }
    }

    fn holds(&self, values: &impl Fn(&str) -> Vec<String>) -> bool {
        match self {
            Self::Compare(column, "!=", other) => !values(column).is_empty() && !values(column).contains(other),
            Self::Compare(column, operator, other) => {
                values(column).iter().any(|value| match (*operator, number(value).zip(number(other))) {
                    ("=", _) => value == other,
                    ("~", _) => value.to_lowercase().contains(&other.to_lowercase()),
                    (_, None) => false,
                    (">", Some((value, other))) => value > other,
                    (_, Some((value, other))) => value <= other,
                })
            }
            Self::Not(inner) => !inner.holds(values),
            Self::Both(pair) => pair.iter().all(|part| part.holds(values)),
            Self::Either(pair) => pair.iter().any(|part| part.holds(values)),
        }
    }
}

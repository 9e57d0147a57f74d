//! Draws groups that have a `time()` key as lines over time, one for each combination of their other keys.

use std::collections::BTreeMap;

use askama::Template;
use indexmap::IndexMap;
use jiff::Timestamp;
use whyred_query::{ColumnType, Grouping, Summary};
use whyred_service::links::NONE;
use whyred_service::wording::{abridged, day, figure, minute, quantity, sanitized};
use whyred_store::Group;

use crate::chart::{DAY, step_name};

/// The style sheet has this many colours and dashes for lines.
const MAX_SERIES: usize = 6;
/// Only the latest this many periods are drawn.
const MAX_PERIODS: i64 = 400;
const MAX_LABEL_COLUMNS: usize = 60;
/// The margin around the lines, in percent, which keeps their points whole.
const MARGIN: f64 = 3.0;

/// Each series by its name, with its number of rows and its figure for the start of each period.
pub(crate) type AllSeries = IndexMap<String, (u64, BTreeMap<i64, f64>)>;

/// A chart of one figure over time.
#[derive(Template)]
#[template(path = "line_chart.html")]
pub(crate) struct LineChart {
    title: String,
    series: Vec<Series>,
    /// The number of series that are not drawn.
    left_out: usize,
    /// The labels at the top and at the bottom of the value axis.
    range: [String; 2],
    /// The labels at both ends of the time axis.
    ends: [String; 2],
}

struct Series {
    name: String,
    points: Vec<Point>,
}

/// A period's figure. Its position is in percent.
struct Point {
    x: String,
    y: String,
    label: String,
}

impl LineChart {
    /// Builds the chart, if the groups have a time and a number. The series with the most rows are drawn.
    pub(crate) fn new(grouping: &Grouping, groups: &[Group], are_all_groups: bool) -> Option<Self> {
        let (position, step) = grouping.period()?;
        let start_of = |group: &Group| Some(group.key[position].as_ref()?.parse::<Timestamp>().ok()?.as_second());
        let last = groups.iter().filter_map(start_of).max()?;
        let first = groups.iter().filter_map(start_of).filter(|start| (last - start) / step < MAX_PERIODS).min()?;
        let mut all = AllSeries::new();
        for group in groups {
            let Some((start, figure)) = start_of(group).filter(|&start| start >= first).zip(figure(grouping, group))
            else {
                continue;
            };
            let others = group.key.values().enumerate().filter(|&(index, _)| index != position);
            let name = Vec::from_iter(others.map(|(_, value)| value.as_deref().unwrap_or(NONE))).join(", ");
            let (rows, figures) = all.entry(name).or_default();
            *rows += group.of.unwrap_or(group.count);
            figures.insert(start, figure);
        }
        // A period without a group has a count of 0, unless a later stage dropped the group. It has no other figure.
        if grouping.summary == Summary::Count && are_all_groups {
            for (_, figures) in all.values_mut() {
                (first..=last).step_by(step as usize).for_each(|start| _ = figures.entry(start).or_default());
            }
        }
        let (name, kind) = match &grouping.summary {
            Summary::Count => (format!("{}s", grouping.input.noun()), ColumnType::Number),
            Summary::Rate => ("rate".to_owned(), ColumnType::Rate),
            Summary::Stats(statistics) => (statistics[0].name.clone(), statistics[0].result_type()),
        };
        Self::of_series(&name, kind, step, all)
    }

    /// Builds the chart of the figure called `name`, for periods of `step` seconds.
    pub(crate) fn of_series(name: &str, kind: ColumnType, step: i64, mut all: AllSeries) -> Option<Self> {
        let starts = || all.values().flat_map(|(_, figures)| figures.keys().copied());
        let (first, last) = (starts().min()?, starts().max()?);
        all.sort_by_cached_key(|_, &(rows, _)| std::cmp::Reverse(rows));
        let left_out = all.len().saturating_sub(MAX_SERIES);
        all.truncate(MAX_SERIES);
        let figures = || all.values().flat_map(|(_, figures)| figures.values().copied());
        let (low, high) = (figures().reduce(f64::min)?.min(0.0), figures().fold(0.0, f64::max));
        let time_name =
            |start| Timestamp::from_second(start).map(if step % DAY == 0 { day } else { minute }).unwrap_or_default();
        let percent = |share: f64| format!("{:.2}%", MARGIN + (100.0 - 2.0 * MARGIN) * share);
        let point = |series: &str, start: i64, figure: f64| Point {
            x: percent(if first == last { 0.5 } else { (start - first) as f64 / (last - first) as f64 }),
            y: percent(if low == high { 1.0 } else { (high - figure) / (high - low) }),
            label: format!("{} {series}", time_name(start)).trim_end().to_owned() + ": " + &quantity(figure, kind),
        };
        let series = |(name, (_, figures)): (&String, &(u64, BTreeMap<i64, f64>))| {
            let name = abridged(&sanitized(name), MAX_LABEL_COLUMNS);
            Series { points: figures.iter().map(|(&start, &figure)| point(&name, start, figure)).collect(), name }
        };
        Some(Self {
            title: format!("{} per {}", sanitized(name), step_name(step)),
            series: all.iter().map(series).collect(),
            left_out,
            range: [high, low].map(|figure| quantity(figure, kind)),
            ends: [first, last].map(time_name),
        })
    }
}

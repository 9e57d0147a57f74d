//! Renders the matrix grid, which lays out jobs by two axes and shows outcomes or a failure rate in each cell.

mod families;

use std::cmp::Reverse;

use askama::Template;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_query::Field;
use whyred_service::wording::{count, number};
use whyred_service::{Result, links};

pub(crate) use self::families::{Family, families};
use crate::facet_counts::{FacetCounts, Tally, ValueBuckets, union_of};
use crate::facets::is_position;
use crate::html::{Html, word};
use crate::natural_order::natural_key;
use crate::page::Choice;
use crate::refiner::{Refiner, having};

const MAX_ROWS: usize = 40;
const MAX_COLUMNS: usize = 20;
/// The parameter value that chooses no axis for the rows or the columns.
const NO_AXIS: &str = "none";

/// The jobs that a grid shows, and the axes that its reader has chosen.
pub(crate) struct GridSpec<'a> {
    pub(crate) family: &'a Family,
    pub(crate) matched: &'a RoaringBitmap,
    /// True if cells show failure rates, as for a query. For one run they show outcomes.
    pub(crate) shows_rate: bool,
    /// The fields of the rows and of the columns. If the jobs lack either field, both are chosen automatically.
    pub(crate) axes: [&'a str; 2],
    /// A cell of several jobs links to this query, narrowed.
    pub(crate) refiner: &'a Refiner,
}

/// The table of one matrix, with the form that changes its axes.
#[derive(Template)]
#[template(path = "grid.html")]
pub(crate) struct Grid {
    name: String,
    shows_rate: bool,
    /// The names of the rows' axis and of the columns'.
    axes: [String; 2],
    choices: [Vec<Choice>; 2],
    columns: Vec<String>,
    /// The label and cells of each row. With one axis, each row has one cell, and the rows are laid out as tiles.
    rows: Vec<(String, Vec<Cell>)>,
    left_out: Option<String>,
    /// True if the matrix has few of the results and the reader did not ask for it.
    pub(crate) is_minor: bool,
    /// The other matrices that its form offers.
    pub(crate) families: Vec<Choice>,
    /// The page's parameters that its form keeps.
    pub(crate) kept: Vec<(&'static str, String)>,
}

/// The jobs at one row and one column.
#[derive(Default, Template)]
#[template(path = "cell.html")]
struct Cell {
    class: String,
    icon: Html,
    text: String,
    note: String,
    /// The outcomes that `text` does not tell.
    others: Tally,
    link: Option<String>,
}

/// A row or a column. Without a value, it has the jobs that lack the axis.
type Band = (Option<String>, RoaringBitmap);

impl Grid {
    /// Builds the grid. Returns `None` if no axis has two values to compare.
    pub(crate) fn new(facet_counts: &FacetCounts<'_>, spec: &GridSpec<'_>) -> Result<Option<Self>> {
        let population = &spec.family.jobs;
        let mut axes = facet_counts.axes(population)?;
        axes.sort_by_cached_key(|(field, split)| {
            (split.len() < 2, is_position(field), impurity(facet_counts, spec, split))
        });
        let varied = axes.iter().filter(|(_, split)| split.len() > 1).count();
        if varied == 0 {
            return Ok(None);
        }
        // A name and a position can be the same axis.
        let is_twin = |one: &ValueBuckets, other: &ValueBuckets| {
            one.iter().all(|(value, _)| other.iter().any(|(own, _)| own == value))
        };
        let second = (1..varied).find(|&index| !is_twin(&axes[index].1, &axes[0].1));
        let usual = match second {
            Some(second) if axes[second].1.len() > axes[0].1.len() => [Some(second), Some(0)],
            Some(second) => [Some(0), Some(second)],
            None => [Some(0), None],
        };
        for field in [Field::Branch, Field::Runner, Field::Event] {
            let split = facet_counts.split(&field, population)?;
            if split.len() > 1 {
                axes.push((field, split));
            }
        }
        let names: Vec<String> = axes.iter().map(|(field, _)| field.to_string()).collect();
        let chosen = spec.axes.map(|name| {
            if name == NO_AXIS { Some(None) } else { names.iter().position(|known| known == name).map(Some) }
        });
        let indexes = match chosen {
            [Some(down), Some(across)] => [down, across],
            _ => usual,
        };
        let [down, across] = indexes.map(|index| index.map(|index| &axes[index]));

        // A single axis always runs down, and no axis is used twice.
        let (down, across) = match (down, across) {
            (Some(down), Some(across)) if down.0 != across.0 => (Some(down), Some(across)),
            _ => (down.or(across), None),
        };
        let (rows, rows_left) = bands(down, spec, MAX_ROWS);
        let (columns, columns_left) = bands(across, spec, MAX_COLUMNS);
        let cell = |row: &Band, column: &Band| {
            let filters = [(down, row), (across, column)]
                .into_iter()
                .filter_map(|(axis, (value, _))| having(&axis?.0, value.as_deref()));
            Cell::new(facet_counts, spec, &(&row.1 & &column.1), || spec.refiner.and(filters))
        };
        let label = |axis: Option<_>, (value, _): &Band| {
            value.clone().unwrap_or_else(|| if axis.is_some() { "(none)" } else { "all" }.to_owned())
        };
        let name =
            |axis: Option<&(Field, ValueBuckets)>| axis.map_or(NO_AXIS.to_owned(), |(field, _)| field.to_string());
        let choices = |axis| {
            Choice::list(
                names.iter().cloned().chain([NO_AXIS.to_owned()]).map(|name| (name.clone(), name)),
                &name(axis),
            )
        };
        Ok(Some(Self {
            name: spec.family.name.clone(),
            shows_rate: spec.shows_rate,
            axes: [down, across].map(|axis| axis.map(|(field, _)| short_name(field)).unwrap_or_default()),
            choices: [choices(down), choices(across)],
            columns: columns.iter().map(|column| label(across, column)).collect(),
            rows: rows
                .iter()
                .map(|row| (label(down, row), columns.iter().map(|column| cell(row, column)).collect()))
                .collect(),
            left_out: Some(rows_left + columns_left)
                .filter(|&values| values > 0)
                .map(|values| count(values as u64, "rarer value")),
            is_minor: false,
            families: Vec::new(),
            kept: Vec::new(),
        }))
    }
}

impl Cell {
    fn new(
        facet_counts: &FacetCounts<'_>,
        spec: &GridSpec<'_>,
        all: &RoaringBitmap,
        search: impl FnOnce() -> String,
    ) -> Self {
        let matched = all & spec.matched;
        let mut tally = facet_counts.tally(&matched);
        let ended = facet_counts.tally(all).ended();
        let Some(worst) = tally.worst() else {
            let text = if ended > 0 { format!("0 of {}", number(ended)) } else { String::new() };
            return Self { class: if ended > 0 { "clear" } else { "empty" }.to_owned(), text, ..Self::default() };
        };
        let red = tally.red();
        let only = facet_counts.rows.of(&matched).next().filter(|_| matched.len() == 1);
        let link = Some(only.map_or_else(search, |row| links::job(row.id)));
        let class = if red > 0 { format!("heat-{}", (red * 4).div_ceil(ended)) } else { worst.name().to_owned() };
        if spec.shows_rate && red > 0 {
            tally.0.retain(|(conclusion, _)| !conclusion.is_red() && *conclusion != Conclusion::Success);
            let percent = (red * 100 + ended / 2) / ended;
            let text = format!("{}%", if red < ended { percent.clamp(1, 99) } else { percent });
            let note = format!("{} of {}", number(red), number(ended));
            return Self { class, icon: Html::icon(Conclusion::Failure), text, note, others: tally, link };
        }
        let (_, jobs) = tally.0.remove(0);
        let text = if only.is_some() { word(worst).to_owned() } else { format!("{} {}", number(jobs), word(worst)) };
        Self { class, icon: Html::icon(worst), text, note: String::new(), others: tally, link }
    }
}

/// Returns the weighted Gini impurity of an axis, in millionths. The axis that best separates failures from other jobs
/// has the lowest.
fn impurity(facet_counts: &FacetCounts<'_>, spec: &GridSpec<'_>, split: &ValueBuckets) -> u64 {
    let of = |jobs: &RoaringBitmap| {
        let red = facet_counts.tally(&(jobs & spec.matched)).red();
        let ended = facet_counts.tally(jobs).ended();
        (u128::from(red * (ended - red)) * 1_000_000).checked_div(ended.into()).unwrap_or(0) as u64
    };
    split.iter().map(|(_, jobs)| of(jobs)).sum::<u64>() + of(&(&spec.family.jobs - union_of(split)))
}

/// Returns the rows or columns for an axis, and the number of values that were over the limit.
fn bands(axis: Option<&(Field, ValueBuckets)>, spec: &GridSpec<'_>, limit: usize) -> (Vec<Band>, usize) {
    let mut split = axis.map(|(_, split)| split.clone()).unwrap_or_default();
    let rest = &spec.family.jobs - union_of(&split);
    split.sort_by_key(|(_, jobs)| Reverse((jobs.intersection_len(spec.matched), jobs.len())));
    let left_out = split.split_off(limit.min(split.len())).len();
    split.sort_by_cached_key(|(value, _)| natural_key(value));
    let mut bands: Vec<Band> = split.into_iter().map(|(value, jobs)| (Some(value), jobs)).collect();
    if !rest.is_empty() {
        bands.push((None, rest));
    }
    (bands, left_out)
}

fn short_name(field: &Field) -> String {
    match field {
        Field::Axis(position) if is_position(field) => format!("value {position}"),
        Field::Axis(name) => name.clone(),
        other => other.to_string(),
    }
}

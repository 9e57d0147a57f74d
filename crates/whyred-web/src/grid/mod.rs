//! Renders the matrix grid, which lays out jobs by two axes and shows outcomes or a failure rate in each cell.

mod cell;
mod counts;
mod families;
mod of_query;

use std::cmp::Reverse;

use askama::Template;
use whyred_query::Field;
use whyred_service::Result;
use whyred_service::wording::count;
use whyred_store::Snapshot;

use self::cell::{Cell, CellBuilder};
use self::counts::Counts;
pub(crate) use self::counts::Population;
pub(crate) use self::families::{Family, families};
use crate::facet_counts::axis_fields;
use crate::facets::is_position;
use crate::natural_order::natural_key;
use crate::page::Choice;
use crate::refiner::Refiner;

const MAX_ROWS: usize = 40;
const MAX_COLUMNS: usize = 20;
/// The parameter value that chooses no axis for the rows or the columns.
const NO_AXIS: &str = "none";

/// The jobs that a grid shows, and the axes that its reader has chosen.
pub(crate) struct GridSpec<'a> {
    pub(crate) family: &'a Family,
    /// If it has the matches of a query, cells show failure rates. For one run they show outcomes.
    pub(crate) population: &'a Population,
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
    /// True if the grid starts folded, since the reader did not ask for it and more likely wants the results below it.
    pub(crate) is_folded: bool,
    /// The other matrices that its form offers.
    families: Vec<Choice>,
    /// The page's parameters that its form keeps.
    pub(crate) kept: Vec<(&'static str, String)>,
}

/// A field by which the jobs can be laid out.
struct Axis {
    field: Field,
    /// Each value with its counts, in the order of the values.
    values: Vec<(String, Counts)>,
    /// The counts of the jobs that lack the field, if there are any.
    rest: Option<Counts>,
}

impl GridSpec<'_> {
    fn shows_rate(&self) -> bool {
        self.population.matched.is_some()
    }
}

impl Grid {
    /// Builds the grid. Returns `None` if no axis has two values to compare.
    pub(crate) fn new(snapshot: &Snapshot<'_>, spec: &GridSpec<'_>) -> Result<Option<Self>> {
        let population = &spec.population.narrowed(snapshot, &spec.family.query)?;
        let count_axis = |field| Axis::new(snapshot, population, field);
        let mut axes =
            axis_fields(snapshot, &population.all)?.into_iter().map(count_axis).collect::<Result<Vec<_>>>()?;
        axes.sort_by_cached_key(|axis| (!axis.is_varied(), is_position(&axis.field), axis.impurity()));
        let Some(usual) = usual_axes(&axes) else { return Ok(None) };
        for field in [Field::Branch, Field::Runner, Field::Event] {
            axes.extend(Some(count_axis(field)?).filter(Axis::is_varied));
        }
        let names: Vec<String> = axes.iter().map(|axis| axis.field.to_string()).collect();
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
            (Some(down), Some(across)) if down.field != across.field => (Some(down), Some(across)),
            _ => (down.or(across), None),
        };
        let (rows, rows_left) = bands(down, MAX_ROWS);
        let (columns, columns_left) = bands(across, MAX_COLUMNS);
        let fields = Vec::from_iter(down.into_iter().chain(across).map(|axis| axis.field.clone()));
        let key_of =
            |row: &Option<String>, column: &Option<String>| [row.clone(), column.clone()][..fields.len()].to_vec();
        let counts = population.counts_by(snapshot, &fields)?;
        let shown = rows.iter().flat_map(|row| columns.iter().map(|column| key_of(row, column)));
        let cells = CellBuilder::new(snapshot, spec, population.matched(), &fields, &counts, shown)?;
        let label = |axis: Option<_>, value: &Option<String>| {
            value.clone().unwrap_or_else(|| if axis.is_some() { "(none)" } else { "all" }.to_owned())
        };
        let name = |axis: Option<&Axis>| axis.map_or(NO_AXIS.to_owned(), |axis| axis.field.to_string());
        let choices = |axis| {
            Choice::list(
                names.iter().cloned().chain([NO_AXIS.to_owned()]).map(|name| (name.clone(), name)),
                &name(axis),
            )
        };
        Ok(Some(Self {
            name: spec.family.name.clone(),
            shows_rate: spec.shows_rate(),
            axes: [down, across].map(|axis| axis.map(|axis| short_name(&axis.field)).unwrap_or_default()),
            choices: [choices(down), choices(across)],
            columns: columns.iter().map(|column| label(across, column)).collect(),
            rows: rows
                .iter()
                .map(|row| (label(down, row), columns.iter().map(|column| cells.cell(&key_of(row, column))).collect()))
                .collect(),
            left_out: Some(rows_left + columns_left)
                .filter(|&values| values > 0)
                .map(|values| count(values as u64, "rarer value")),
            is_folded: false,
            families: Vec::new(),
            kept: Vec::new(),
        }))
    }
}

impl Axis {
    fn new(snapshot: &Snapshot<'_>, population: &Population, field: Field) -> Result<Self> {
        let mut counts = population.counts_by(snapshot, std::slice::from_ref(&field))?;
        let rest = counts.remove(&vec![None]);
        let values = counts.into_iter().filter_map(|(mut key, counts)| Some((key.pop()??, counts))).collect();
        Ok(Self { field, values, rest })
    }

    fn is_varied(&self) -> bool {
        self.values.len() > 1
    }

    /// Returns true if the other axis has all values of this one. A name and a position can be the same axis.
    fn is_twin_of(&self, other: &Self) -> bool {
        self.values.iter().all(|(value, _)| other.values.iter().any(|(own, _)| own == value))
    }

    /// Returns the weighted Gini impurity, in millionths. The axis that best separates failures from other jobs has the
    /// lowest.
    fn impurity(&self) -> u64 {
        let of = |counts: &Counts| {
            let (red, ended) = (counts.matched.red(), counts.all.ended());
            (u128::from(red * (ended - red)) * 1_000_000).checked_div(ended.into()).unwrap_or(0) as u64
        };
        self.values.iter().map(|(_, counts)| counts).chain(&self.rest).map(of).sum()
    }
}

/// Returns the positions of the axes for the rows and the columns, given the axes with the best first. Returns None if
/// no axis has two values.
fn usual_axes(axes: &[Axis]) -> Option<[Option<usize>; 2]> {
    let best = axes.first().filter(|axis| axis.is_varied())?;
    Some(match axes.iter().position(|axis| axis.is_varied() && !axis.is_twin_of(best)) {
        Some(second) if axes[second].values.len() > best.values.len() => [Some(second), Some(0)],
        second => [Some(0), second],
    })
}

/// Returns the values that head the rows or the columns, and the number of values that were over the limit. None heads
/// the jobs that lack the axis.
fn bands(axis: Option<&Axis>, limit: usize) -> (Vec<Option<String>>, usize) {
    let Some(axis) = axis else { return (vec![None], 0) };
    let mut values = Vec::from_iter(&axis.values);
    values.sort_by_key(|(_, counts)| Reverse((counts.matched.red(), counts.matched.total(), counts.all.total())));
    let left_out = values.split_off(limit.min(values.len())).len();
    values.sort_by_cached_key(|(value, _)| natural_key(value));
    let values = values.into_iter().map(|(value, _)| Some(value.clone()));
    (values.chain(axis.rest.is_some().then_some(None)).collect(), left_out)
}

fn short_name(field: &Field) -> String {
    match field {
        Field::Axis(position) if is_position(field) => format!("value {position}"),
        Field::Axis(name) => name.clone(),
        other => other.to_string(),
    }
}

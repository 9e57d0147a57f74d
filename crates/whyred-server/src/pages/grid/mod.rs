//! The matrix grid: jobs by two axes, each cell with its outcomes or its failure rate.

mod families;

use std::cmp::Reverse;

use askama::Template;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_query::Field;

pub(super) use self::families::{Family, families};
use super::Choice;
use super::census::{Census, Split, Tally, covered, natural_key};
use super::facets::is_position;
use super::html::{Html, word};
use super::search_box::{Refiner, having};
use crate::error::Result;
use crate::links;
use crate::wording::{count, number};

const MAX_ROWS: usize = 40;
const MAX_COLUMNS: usize = 20;
/// In place of an axis.
const NO_AXIS: &str = "none";

/// What a grid shows, and what its reader has chosen.
pub(super) struct Subject<'a> {
    pub(super) family: &'a Family,
    pub(super) matched: &'a RoaringBitmap,
    /// The jobs of one run have outcomes, and those of a query have a rate.
    pub(super) shows_rate: bool,
    /// The fields of the rows and of the columns. One that the jobs lack is chosen anew.
    pub(super) axes: [&'a str; 2],
    /// A cell of several jobs links to this query, narrowed.
    pub(super) refiner: &'a Refiner,
}

#[derive(Template)]
#[template(path = "grid.html")]
pub(super) struct Grid {
    name: String,
    shows_rate: bool,
    /// The names of the rows' axis and of the columns'.
    axes: [String; 2],
    choices: [Vec<Choice>; 2],
    columns: Vec<String>,
    /// With one axis, each has one cell, and they are laid out as tiles.
    rows: Vec<(String, Vec<Cell>)>,
    left_out: Option<String>,
    /// It has few of the results, and nobody asked for it.
    pub(super) is_minor: bool,
    /// The other matrices that its form offers.
    pub(super) families: Vec<Choice>,
    /// The page's parameters that its form keeps.
    pub(super) kept: Vec<(&'static str, String)>,
}

#[derive(Default, Template)]
#[template(path = "cell.html")]
struct Cell {
    class: String,
    mark: Html,
    text: String,
    note: String,
    /// The outcomes that `text` does not tell.
    others: Tally,
    link: Option<String>,
}

/// A row or a column. Without a value, it has the jobs that lack the axis.
type Stripe = (Option<String>, RoaringBitmap);

impl Grid {
    /// None if there is nothing to compare.
    pub(super) fn new(census: &Census<'_>, subject: &Subject<'_>) -> Result<Option<Self>> {
        let population = &subject.family.jobs;
        let mut axes = census.axes(population)?;
        axes.sort_by_cached_key(|(field, split)| {
            (split.len() < 2, is_position(field), impurity(census, subject, split))
        });
        let varied = axes.iter().filter(|(_, split)| split.len() > 1).count();
        if varied == 0 {
            return Ok(None);
        }
        // A name and a position can be the same axis.
        let is_twin =
            |one: &Split, other: &Split| one.iter().all(|(value, _)| other.iter().any(|(own, _)| own == value));
        let second = (1..varied).find(|&index| !is_twin(&axes[index].1, &axes[0].1));
        let usual = match second {
            Some(second) if axes[second].1.len() > axes[0].1.len() => [Some(second), Some(0)],
            Some(second) => [Some(0), Some(second)],
            None => [Some(0), None],
        };
        for field in [Field::Branch, Field::Runner, Field::Event] {
            axes.extend(Some((field.clone(), census.split(&field, population)?)).filter(|(_, split)| split.len() > 1));
        }
        let names: Vec<String> = axes.iter().map(|(field, _)| field.to_string()).collect();
        let chosen = subject.axes.map(|name| {
            if name == NO_AXIS { Some(None) } else { names.iter().position(|known| known == name).map(Some) }
        });
        let [down, across] =
            chosen[0].zip(chosen[1]).map_or(usual, Into::into).map(|index| index.map(|index| &axes[index]));

        let (down, across) = (down.or(across), across.filter(|across| down.is_some_and(|down| down.0 != across.0)));
        let (rows, rows_left) = stripes(down, subject, MAX_ROWS);
        let (columns, columns_left) = stripes(across, subject, MAX_COLUMNS);
        let cell = |row: &Stripe, column: &Stripe| {
            let filters = [(down, row), (across, column)]
                .into_iter()
                .filter_map(|(axis, (value, _))| having(&axis?.0, value.as_deref()));
            Cell::new(census, subject, &(&row.1 & &column.1), || subject.refiner.and(filters))
        };
        let label = |axis: Option<_>, (value, _): &Stripe| {
            value.clone().unwrap_or_else(|| if axis.is_some() { "(none)" } else { "all" }.to_owned())
        };
        let name = |axis: Option<&(Field, Split)>| axis.map_or(NO_AXIS.to_owned(), |(field, _)| field.to_string());
        let choices = |axis| {
            Choice::list(
                names.iter().cloned().chain([NO_AXIS.to_owned()]).map(|name| (name.clone(), name)),
                &name(axis),
            )
        };
        Ok(Some(Self {
            name: subject.family.name.clone(),
            shows_rate: subject.shows_rate,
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
    fn new(census: &Census<'_>, subject: &Subject<'_>, all: &RoaringBitmap, search: impl FnOnce() -> String) -> Self {
        let matched = all & subject.matched;
        let (mut tally, ended) = (census.tally(&matched), census.tally(all).ended());
        let Some(worst) = tally.worst() else {
            let text = if ended > 0 { format!("0 of {}", number(ended)) } else { String::new() };
            return Self { class: if ended > 0 { "clear" } else { "empty" }.to_owned(), text, ..Self::default() };
        };
        let red = tally.red();
        let only = census.roster.rows(&matched).next().filter(|_| matched.len() == 1);
        let link = Some(only.map_or_else(search, |row| links::job(row.id)));
        let class = if red > 0 { format!("heat-{}", (red * 4).div_ceil(ended)) } else { worst.name().to_owned() };
        if subject.shows_rate && red > 0 {
            tally.0.retain(|(conclusion, _)| !conclusion.is_red() && *conclusion != Conclusion::Success);
            let percent = (red * 100 + ended / 2) / ended;
            let text = format!("{}%", if red < ended { percent.clamp(1, 99) } else { percent });
            let note = format!("{} of {}", number(red), number(ended));
            return Self { class, mark: Html::mark(Conclusion::Failure), text, note, others: tally, link };
        }
        let (_, jobs) = tally.0.remove(0);
        let text = if only.is_some() { word(worst).to_owned() } else { format!("{} {}", number(jobs), word(worst)) };
        Self { class, mark: Html::mark(worst), text, note: String::new(), others: tally, link }
    }
}

/// How badly an axis sorts the failures from the rest, by Gini's measure, in millionths.
fn impurity(census: &Census<'_>, subject: &Subject<'_>, split: &Split) -> u64 {
    let of = |jobs: &RoaringBitmap| {
        let (red, ended) = (census.tally(&(jobs & subject.matched)).red(), census.tally(jobs).ended());
        (u128::from(red * (ended - red)) * 1_000_000).checked_div(ended.into()).unwrap_or(0) as u64
    };
    split.iter().map(|(_, jobs)| of(jobs)).sum::<u64>() + of(&(&subject.family.jobs - covered(split)))
}

/// Also counts the values that are over the limit.
fn stripes(axis: Option<&(Field, Split)>, subject: &Subject<'_>, limit: usize) -> (Vec<Stripe>, usize) {
    let mut split = axis.map(|(_, split)| split.clone()).unwrap_or_default();
    let rest = &subject.family.jobs - covered(&split);
    split.sort_by_key(|(_, jobs)| Reverse((jobs.intersection_len(subject.matched), jobs.len())));
    let left_out = split.split_off(limit.min(split.len())).len();
    split.sort_by_cached_key(|(value, _)| natural_key(value));
    let stripes = split.into_iter().map(|(value, jobs)| (Some(value), jobs));
    (stripes.chain((!rest.is_empty()).then_some((None, rest))).collect(), left_out)
}

fn short_name(field: &Field) -> String {
    match field {
        Field::Axis(position) if is_position(field) => format!("value {position}"),
        Field::Axis(name) => name.clone(),
        other => other.to_string(),
    }
}

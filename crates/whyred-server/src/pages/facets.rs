//! The counts beside the results, each of which narrows the query.

use std::cmp::Reverse;

use askama::Template;
use roaring::RoaringBitmap;
use whyred_query::{Expr, Field};

use super::census::{Census, Split, covered};
use super::html::{Html, word};
use super::search_box::{Refiner, having};
use crate::error::Result;
use crate::links;
use crate::wording::number;

const VALUES_SHOWN: usize = 6;
const AXES_SHOWN: usize = 4;

#[derive(Template)]
#[template(path = "facets.html")]
pub(super) struct Facets(Vec<Facet>);

struct Facet {
    name: String,
    entries: Vec<Entry>,
    /// How many values there are, and where all are counted, if some are left out.
    all: Option<(String, String)>,
}

struct Entry {
    mark: Html,
    label: String,
    count: String,
    /// In percent of all results.
    share: u64,
    only: String,
    without: String,
}

impl Facets {
    pub(super) fn new(census: &Census<'_>, jobs: &RoaringBitmap, refiner: &Refiner) -> Result<Self> {
        let of = |field: Field| census.split(&field, jobs).map(|split| (field, split));
        let mut fields = vec![of(Field::Conclusion)?, of(Field::Repo)?, of(Field::Branch)?];
        let (mut axes, positions): (Vec<_>, Vec<_>) =
            census.axes(jobs)?.into_iter().partition(|(field, _)| !is_position(field));
        axes.sort_by_cached_key(|(_, split)| Reverse(covered(split).len()));
        fields.extend(axes.into_iter().take(AXES_SHOWN));
        // A position means something else in each repository's matrices.
        match fields[1].1.len() {
            0 | 1 => fields.extend(positions.into_iter().take(AXES_SHOWN)),
            _ if positions.is_empty() => {}
            _ => fields.push(of(Field::Matrix)?),
        }
        let present = fields.into_iter().filter(|(_, split)| !split.is_empty());
        Ok(Self(present.map(|(field, split)| Facet::new(&field, split, jobs.len(), refiner)).collect()))
    }
}

impl Facet {
    fn new(field: &Field, mut split: Split, total: u64, refiner: &Refiner) -> Self {
        split.sort_by_key(|(_, jobs)| Reverse(jobs.len()));
        let shown = if split.len() > VALUES_SHOWN + 1 { VALUES_SHOWN } else { split.len() };
        let entry = |(value, jobs): &(String, RoaringBitmap)| {
            let (filter, conclusion) =
                (having(field, Some(value))?, value.parse().ok().filter(|_| *field == Field::Conclusion));
            Some(Entry {
                mark: conclusion.map(Html::mark).unwrap_or_default(),
                label: conclusion.map_or(value.as_str(), |conclusion| word(conclusion)).to_owned(),
                count: number(jobs.len()),
                share: (jobs.len() * 100).div_ceil(total),
                only: refiner.and([filter.clone()]),
                without: refiner.and([Expr::Not(Box::new(filter))]),
            })
        };
        let counted = || links::search(format!("{} | count by {field}", refiner.query.filter).trim_start());
        Self {
            name: field.to_string(),
            entries: split[..shown].iter().filter_map(entry).collect(),
            all: (shown < split.len()).then(|| (number(split.len() as u64), counted())),
        }
    }
}

pub(super) fn is_position(field: &Field) -> bool {
    matches!(field, Field::Axis(axis) if axis.parse::<u32>().is_ok())
}

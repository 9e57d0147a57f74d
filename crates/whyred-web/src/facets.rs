//! Renders the facets beside the results. Each facet value links to a narrower query.

use std::cmp::Reverse;

use askama::Template;
use whyred_query::{Expr, Field, parse};
use whyred_service::Result;
use whyred_service::wording::number;
use whyred_store::{JobSet, Snapshot};

use crate::facet_counts::axis_fields;
use crate::html::{Html, word};
use crate::refiner::{Refiner, having, having_any};

const VALUES_SHOWN: usize = 6;
const AXES_SHOWN: usize = 4;

/// The sidebar of facets.
#[derive(Template)]
#[template(path = "facets.html")]
pub(crate) struct Facets(Vec<Facet>);

/// The most common values of one field.
struct Facet {
    name: String,
    entries: Vec<Entry>,
    /// If some values are left out: the number of all values, and a link to the query that counts them.
    all: Option<(String, String)>,
}

/// One value of a facet.
struct Entry {
    icon: Html,
    label: String,
    count: String,
    /// The value's jobs, in percent of all results.
    share: u64,
    /// The link that narrows the query to this value.
    only: String,
    /// The link that excludes this value.
    without: String,
}

impl Facets {
    /// Builds the facets of some jobs, of which there are `total`.
    pub(crate) fn new(snapshot: &Snapshot<'_>, jobs: &JobSet, total: u64, refiner: &Refiner) -> Result<Self> {
        let of = |field: Field| snapshot.value_counts(&field, jobs).map(|counts| (field, counts));
        let mut fields = vec![of(Field::Conclusion)?, of(Field::Repo)?, of(Field::Branch)?];
        let (positions, axes): (Vec<_>, Vec<_>) = axis_fields(snapshot, jobs)?.into_iter().partition(is_position);
        let mut axes = axes.into_iter().map(of).collect::<whyred_store::Result<Vec<_>>>()?;
        axes.sort_by_cached_key(|(_, counts)| Reverse(counts.iter().map(|(_, count)| count).sum::<u64>()));
        fields.extend(axes.into_iter().take(AXES_SHOWN));
        // A position means something else in each repository's matrices.
        let (_, repos) = &fields[1];
        match repos.len() {
            0 | 1 => {
                fields.extend(positions.into_iter().take(AXES_SHOWN).map(of).collect::<whyred_store::Result<Vec<_>>>()?)
            }
            _ if positions.is_empty() => {}
            _ => fields.push(of(Field::Matrix)?),
        }
        let present = fields.into_iter().filter(|(_, split)| !split.is_empty());
        Ok(Self(present.map(|(field, split)| Facet::new(&field, split, total, refiner)).collect()))
    }
}

impl Facet {
    fn new(field: &Field, mut split: Vec<(String, u64)>, total: u64, refiner: &Refiner) -> Self {
        split.sort_by_key(|(_, jobs)| Reverse(*jobs));
        let shown = if split.len() > VALUES_SHOWN + 1 { VALUES_SHOWN } else { split.len() };
        let entry = |(value, jobs): &(String, u64)| {
            let filter = having(field, Some(value))?;
            let conclusion = value.parse().ok().filter(|_| *field == Field::Conclusion);
            Some(Entry {
                icon: conclusion.map(Html::icon).unwrap_or_default(),
                label: conclusion.map_or(value.as_str(), |conclusion| word(conclusion)).to_owned(),
                count: number(*jobs),
                share: (jobs * 100).div_ceil(total),
                only: refiner.and([filter.clone()]),
                without: refiner.and([Expr::Not(Box::new(filter))]),
            })
        };
        let counted = || {
            let stages = parse(&format!("| count by {field}")).ok()?.query.stages;
            Some((number(split.len() as u64), refiner.and_with_stages([having_any(field)?], stages)))
        };
        Self {
            name: field.to_string(),
            entries: split[..shown].iter().filter_map(entry).collect(),
            all: (shown < split.len()).then(counted).flatten(),
        }
    }
}

/// Returns true for a matrix axis that has a position instead of a name, such as `matrix.1`.
pub(crate) fn is_position(field: &Field) -> bool {
    matches!(field, Field::Axis(axis) if axis.parse::<u32>().is_ok())
}

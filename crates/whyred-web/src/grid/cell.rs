//! Renders one cell of a grid. Each number in it links to exactly the jobs that it counts.

use std::collections::{BTreeMap, BTreeSet};

use askama::Template;
use whyred_model::{Conclusion, JobId};
use whyred_query::{Expr, Field};
use whyred_service::wording::number;
use whyred_service::{Result, links};
use whyred_store::{JobQuery, JobRow, JobSet, Snapshot};

use super::GridSpec;
use super::counts::{Counts, Key, having_key};
use crate::facet_counts::values_by_job;
use crate::html::{Html, word};
use crate::refiner::{having, having_any, having_one_of};

/// The jobs at one row and one column.
#[derive(Default, Template)]
#[template(path = "cell.html")]
pub(super) struct Cell {
    class: String,
    icon: Html,
    text: String,
    note: String,
    link: Option<String>,
    /// The outcomes that `text` does not tell, each with its icon, its number of jobs and its link.
    others: Vec<(Html, String, Option<String>)>,
}

/// Builds the cells of one grid.
pub(super) struct CellBuilder<'a> {
    spec: &'a GridSpec<'a>,
    /// The fields of the rows and of the columns.
    fields: &'a [Field],
    counts: &'a BTreeMap<Key, Counts>,
    /// The names of each cell's matching jobs. None stands for the jobs without a name.
    names: BTreeMap<Key, BTreeSet<Option<String>>>,
    /// The job of each cell whose main figure counts just one.
    only_jobs: BTreeMap<Key, JobId>,
}

impl<'a> CellBuilder<'a> {
    /// Loads what the links of the `shown` cells need. `matched` are the matching jobs of the grid's matrix.
    pub(super) fn new(
        snapshot: &Snapshot<'_>,
        spec: &'a GridSpec<'a>,
        matched: &JobSet,
        fields: &'a [Field],
        counts: &'a BTreeMap<Key, Counts>,
        shown: impl Iterator<Item = Key>,
    ) -> Result<Self> {
        let mut builder = Self { spec, fields, counts, names: BTreeMap::new(), only_jobs: BTreeMap::new() };
        for mut bucket in snapshot.counts_by(&[fields, &[Field::Job]].concat(), matched)? {
            let name = bucket.key.pop().flatten();
            builder.names.entry(bucket.key).or_default().insert(name);
        }
        let only_job = |key: Key| match builder.main_outcomes(counts.get(&key)?) {
            &[(conclusion, 1)] => Some(having_key(fields, &key).and(JobQuery::ended_in(&[conclusion]))),
            _ => None,
        };
        let in_cells = Vec::from_iter(shown.filter_map(only_job));
        if !in_cells.is_empty() {
            let jobs = snapshot.find(&matched.query().and(JobQuery::Or(in_cells)))?;
            let values =
                fields.iter().map(|field| values_by_job(snapshot, field, &jobs)).collect::<Result<Vec<_>>>()?;
            let entry = |row: &JobRow| {
                let key = values.iter().map(|by_job| Some(by_job.get(&row.no)?.first()?.to_string()));
                (key.collect(), row.id)
            };
            builder.only_jobs = snapshot.rows(&jobs)?.iter().map(entry).collect();
        }
        Ok(builder)
    }

    pub(super) fn cell(&self, key: &Key) -> Cell {
        let counts = &self.counts.get(key).cloned().unwrap_or_default();
        let (red, ended) = (counts.matched.red(), counts.all.ended());
        let main = self.main_outcomes(counts);
        let Some(&(worst, jobs)) = main.first() else {
            let text = if ended > 0 { format!("0 of {}", number(ended)) } else { String::new() };
            return Cell { class: if ended > 0 { "clear" } else { "empty" }.to_owned(), text, ..Cell::default() };
        };
        let is_rate = self.spec.shows_rate() && red > 0;
        // A rate accounts for the passes already.
        let others =
            counts.matched.0[main.len()..].iter().filter(|(conclusion, _)| !is_rate || !conclusion.has_outcome());
        let other =
            |&outcome: &(Conclusion, u64)| (Html::icon(outcome.0), number(outcome.1), self.search(key, &[outcome]));
        let mut cell = Cell {
            class: if red > 0 { format!("heat-{}", (red * 4).div_ceil(ended)) } else { worst.name().to_owned() },
            icon: Html::icon(if is_rate { Conclusion::Failure } else { worst }),
            link: self.only_jobs.get(key).map(|&job| links::job(job)).or_else(|| self.search(key, main)),
            others: others.map(other).collect(),
            ..Cell::default()
        };
        if is_rate {
            let percent = (red * 100 + ended / 2) / ended;
            cell.text = format!("{}%", if red < ended { percent.clamp(1, 99) } else { percent });
            cell.note = format!("{} of {}", number(red), number(ended));
        } else if counts.matched.total() == 1 {
            word(worst).clone_into(&mut cell.text);
        } else {
            cell.text = format!("{} {}", number(jobs), word(worst));
        }
        cell
    }

    /// Returns the outcomes that a cell's main figure counts: all red ones for a rate, or else the worst.
    fn main_outcomes<'c>(&self, counts: &'c Counts) -> &'c [(Conclusion, u64)] {
        let outcomes = &counts.matched.0;
        let red = outcomes.iter().take_while(|(conclusion, _)| self.spec.shows_rate() && conclusion.is_red()).count();
        &outcomes[..red.max(1).min(outcomes.len())]
    }

    /// Returns the link to a search for a cell's matching jobs that have these outcomes.
    fn search(&self, key: &Key, outcomes: &[(Conclusion, u64)]) -> Option<String> {
        let names = self.names.get(key)?;
        let known_names = Vec::from_iter(names.iter().flatten().cloned());
        let named = (!known_names.is_empty()).then(|| having_one_of(&Field::Job, known_names));
        let unnamed = names.contains(&None).then(|| having(&Field::Job, None));
        let mut filters = vec![
            having(&Field::Repo, self.spec.family.repo.as_deref())?,
            Expr::or(named.into_iter().chain(unnamed).collect::<Option<Vec<_>>>()?),
        ];
        let mut values = self.fields.iter().zip(key);
        for (field, value) in values.clone() {
            filters.push(having(field, value.as_deref())?);
        }
        // A job of the same name may be in no matrix.
        if !values.any(|(field, value)| matches!(field, Field::Axis(_)) && value.is_some()) {
            filters.push(having_any(&Field::Axis("1".to_owned()))?);
        }
        if outcomes.len() < self.counts[key].matched.0.len() {
            let conclusions = outcomes.iter().map(|(conclusion, _)| conclusion.to_string());
            filters.push(having_one_of(&Field::Conclusion, conclusions.collect())?);
        }
        Some(self.spec.refiner.and(filters))
    }
}

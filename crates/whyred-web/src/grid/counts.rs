//! Has the job index count the jobs of a grid, so that a page never lists them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use whyred_query::Field;
use whyred_service::Result;
use whyred_store::{JobQuery, JobSet, Snapshot};

use crate::facet_counts::Tally;

/// The jobs that a grid, or a part of one, is about.
#[derive(Clone)]
pub(crate) struct Population {
    pub(crate) all: JobSet,
    /// Those of the jobs that match the reader's query. It is None for the jobs of a run, which all count.
    pub(crate) matched: Option<JobSet>,
}

/// The conclusions of some jobs of a [`Population`].
#[derive(Clone, Default)]
pub(super) struct Counts {
    pub(super) all: Tally,
    pub(super) matched: Tally,
}

/// One value for each of some fields. None stands for the jobs that lack the field.
pub(super) type Key = Vec<Option<String>>;

impl Population {
    pub(super) fn matched(&self) -> &JobSet {
        self.matched.as_ref().unwrap_or(&self.all)
    }

    /// Keeps the jobs that match a query.
    pub(super) fn narrowed(&self, snapshot: &Snapshot<'_>, query: &JobQuery) -> Result<Self> {
        let narrow = |jobs: &JobSet| snapshot.narrowed(jobs, query.clone());
        Ok(Self { all: narrow(&self.all)?, matched: self.matched.as_ref().map(narrow).transpose()? })
    }

    /// Counts the jobs by their values of these fields.
    pub(super) fn counts_by(&self, snapshot: &Snapshot<'_>, fields: &[Field]) -> Result<BTreeMap<Key, Counts>> {
        let all = tallies_by(snapshot, fields, &self.all)?;
        let mut matched = match &self.matched {
            Some(matched) => tallies_by(snapshot, fields, matched)?,
            None => all.clone(),
        };
        let with_matched = |(key, all): (Key, Tally)| {
            let matched = matched.remove(&key).unwrap_or_default();
            (key, Counts { all, matched })
        };
        Ok(all.into_iter().map(with_matched).collect())
    }
}

/// Returns a query for the jobs that have these values of these fields.
pub(super) fn having_key(fields: &[Field], key: &Key) -> JobQuery {
    let has_value = |(field, value): (&Field, &Option<String>)| JobQuery::in_bucket(field.column(), value.as_deref());
    JobQuery::And(fields.iter().zip(key).map(has_value).collect())
}

fn tallies_by(snapshot: &Snapshot<'_>, fields: &[Field], jobs: &JobSet) -> Result<BTreeMap<Key, Tally>> {
    let mut counts: BTreeMap<Key, IndexMap<String, u64>> = BTreeMap::new();
    for mut bucket in snapshot.counts_by(&[fields, &[Field::Conclusion]].concat(), jobs)? {
        let conclusion = bucket.key.pop().flatten().unwrap_or_default();
        counts.entry(bucket.key).or_default().insert(conclusion, bucket.count);
    }
    Ok(counts.into_iter().map(|(key, counts)| (key, Tally::from_counts(&counts))).collect())
}

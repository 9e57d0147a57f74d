//! Chooses the repository, the branch or the workflow that the history shows.

use std::cmp::Reverse;

use whyred_query::Field;
use whyred_service::Result;
use whyred_service::links::NONE;
use whyred_store::{Bucket, JobQuery, JobSet, Snapshot};

use crate::natural_order::natural_key;
use crate::page::Choice;

const MAX_CHOICES: usize = 500;

/// A drop-down list of a field's values, with the one that is shown.
pub(super) struct Picker {
    pub(super) value: String,
    /// The value that was asked for, if no job has it.
    pub(super) unknown: Option<String>,
    /// The jobs that have `value`.
    pub(super) jobs: JobSet,
    pub(super) choices: Vec<Choice>,
}

impl Picker {
    /// Takes the wanted value if these jobs have it, else the usual one, else the commonest.
    pub(super) fn new(
        snapshot: &Snapshot<'_>,
        field: &Field,
        jobs: &JobSet,
        wanted: &str,
        usual: &[&str],
    ) -> Result<Self> {
        let mut buckets = snapshot.counts_by(std::slice::from_ref(field), jobs)?;
        let name = |bucket: &Bucket| bucket.key[0].as_deref().unwrap_or(NONE).to_owned();
        buckets.sort_by_cached_key(|bucket| {
            let name = name(bucket);
            (name != wanted, !name.eq_ignore_ascii_case(wanted), !usual.contains(&name.as_str()), Reverse(bucket.count))
        });
        buckets.truncate(MAX_CHOICES);
        let value = buckets.first().map(name).unwrap_or_default();
        let having = JobQuery::in_bucket(field.column(), buckets.first().and_then(|bucket| bucket.key[0].as_deref()));
        let mut names = Vec::from_iter(buckets.iter().map(name));
        names.sort_by_cached_key(|name| natural_key(name));
        Ok(Self {
            unknown: (!wanted.is_empty() && !value.eq_ignore_ascii_case(wanted)).then(|| wanted.to_owned()),
            jobs: snapshot.narrowed(jobs, having)?,
            choices: Choice::list(names.into_iter().map(|name| (name.clone(), name)), &value),
            value,
        })
    }
}

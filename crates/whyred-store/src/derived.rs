//! Works out the fields that the job index has no column for: `blame` and `version.NAME`.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::is_same_name;
use whyred_query::Field;

use crate::backend::Column;
use crate::deadline::Deadline;
use crate::error::Result;
use crate::history::with_history;
use crate::job_query::JobQuery;
use crate::snapshot::Snapshot;

/// Jobs are taken this many at a time, which bounds the versions and the history that are in memory.
const JOBS_PER_BATCH: usize = 512;

/// Returns the values that these jobs have for a field that [`Field::is_derived`], each with the jobs that have it.
pub(crate) fn values(
    snapshot: &Snapshot<'_>,
    field: &Field,
    jobs: &RoaringBitmap,
    deadline: Deadline<'_>,
) -> Result<Column> {
    let mut values = BTreeMap::new();
    for batch in Vec::from_iter(jobs).chunks(JOBS_PER_BATCH) {
        deadline.check()?;
        match field {
            Field::Version(name) => add_versions(snapshot, name, &batch.iter().collect(), &mut values)?,
            _ => add_blames(snapshot, &batch.iter().collect(), deadline, &mut values)?,
        }
    }
    Ok(values.into_iter().collect())
}

fn add_versions(
    snapshot: &Snapshot<'_>,
    name: &str,
    jobs: &RoaringBitmap,
    values: &mut BTreeMap<String, RoaringBitmap>,
) -> Result<()> {
    let all = snapshot.versions(jobs)?;
    // Jobs share their lists, so each list is searched once.
    let mut holders = HashMap::default();
    for (job, list) in all.iter().flat_map(|(job, versions)| versions.0.iter().map(move |list| (*job, list))) {
        holders.entry(Arc::as_ptr(list)).or_insert((list, RoaringBitmap::new())).1.insert(job);
    }
    for (list, jobs) in holders.into_values() {
        for entry in list.kept().filter(|entry| is_same_name(&entry.name, name)) {
            *values.entry(entry.version.clone()).or_default() |= &jobs;
        }
    }
    Ok(())
}

fn add_blames(
    snapshot: &Snapshot<'_>,
    jobs: &RoaringBitmap,
    deadline: Deadline<'_>,
    values: &mut BTreeMap<String, RoaringBitmap>,
) -> Result<()> {
    let failed = snapshot.find(&JobQuery::among(jobs).and(JobQuery::has(Field::Signature.column())))?;
    snapshot.preload(&failed)?;
    with_history(snapshot, |history| {
        for no in failed {
            deadline.check()?;
            if let Some(attribution) = history.attribute(&*snapshot.job(no)?) {
                values.entry(attribution.blame.to_string()).or_default().insert(no);
            }
        }
        Ok(())
    })?
}

//! `rate by test`: finds the jobs that ran each test, which its failures are counted out of.

use foldhash::HashMap;
use roaring::RoaringBitmap;

use crate::search::request::Search;
use crate::{JobSet, Result, Snapshot, StoreError, StoredTests, test_history};

/// Returns, for each of these names, the jobs of `population` that ran a test of that name.
pub(super) fn jobs_that_ran<'n>(
    snapshot: &Snapshot<'_>,
    search: &Search<'_>,
    population: &JobSet,
    names: impl Iterator<Item = &'n str>,
    warnings: &mut Vec<String>,
) -> Result<HashMap<String, RoaringBitmap>> {
    let deadline = search.deadline.for_hits();
    let StoredTests { history, numbers, cut_short_by } =
        test_history(snapshot, population, deadline, search.limits.max_memory)?;
    cut_short_by.map_or(Ok(()), Err)?;
    let mut jobs: HashMap<String, RoaringBitmap> = names.map(|name| (name.to_owned(), RoaringBitmap::new())).collect();
    let mut tests = history.tests();
    tests.retain(|&test| jobs.contains_key(history.name(test)));
    let mut estimated = 0;
    history.visit_runs::<StoreError>(&tests, |test, runs| {
        estimated += u64::from(runs.iter().any(|run| run.is_estimated));
        let own = jobs.entry(history.name(test).to_owned()).or_default();
        own.extend(runs.iter().map(|run| numbers[&history.job(run).id]));
        deadline.check()
    })?;
    if estimated > 0 {
        warnings.push(format!(
            "`of` is estimated for {}, since some logs name only the tests that failed",
            whyred_triage::count(estimated, "test")
        ));
    }
    Ok(jobs)
}

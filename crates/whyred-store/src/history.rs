//! Triage's outline of stored jobs, put together from the roster and the columns, and the ways to choose few of them.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::{Conclusion, JobId, RunId};
use whyred_query::{Check, Field, GENERIC_COLUMN, INHERITED_COLUMN, SECOND_FAULT_COLUMN};
use whyred_triage::{History, Outline};

use crate::{JobNo, Result, Snapshot, StoreError};

/// A history, with the numbers of its jobs.
pub(crate) fn history(snapshot: &dyn Snapshot, scope: &RoaringBitmap) -> Result<(History, HashMap<JobId, JobNo>)> {
    interruptible_history(snapshot, scope, &|| Ok(()))
}

/// Like [`history`], but it calls `check` before each column.
pub(crate) fn interruptible_history(
    snapshot: &dyn Snapshot,
    scope: &RoaringBitmap,
    check: Check<'_, StoreError>,
) -> Result<(History, HashMap<JobId, JobNo>)> {
    let roster = snapshot.roster()?;
    let (mut outlines, mut numbers) = (Vec::new(), HashMap::default());
    // Only the parts of it that are written to take up memory.
    let mut positions = vec![0u32; scope.max().map_or(0, |last| last as usize + 1)];
    for row in roster.rows(scope) {
        positions[row.no as usize] = outlines.len() as u32;
        numbers.insert(row.id, row.no);
        outlines.push(Outline::bare(row.id, row.run_id, row.created_at().unwrap_or_default(), !row.chunks.is_empty()));
    }
    let mut fill = |column: String, set: &dyn Fn(&mut Outline, &Arc<str>)| {
        check()?;
        let is_repo = column == Field::Repo.column();
        for (value, having) in snapshot.column(&column)?.iter() {
            let jobs = common(having, scope);
            if !jobs.is_empty() {
                let value = if is_repo { Arc::from(value.to_lowercase()) } else { Arc::from(value.as_str()) };
                jobs.iter().for_each(|job| set(&mut outlines[positions[job as usize] as usize], &value));
            }
        }
        Ok::<_, StoreError>(())
    };
    fill(Field::Repo.column(), &|job, value| job.repo = Some(value.clone()))?;
    fill(Field::Run.column(), &|job, value| job.run = Some(value.clone()))?;
    fill(Field::Job.column(), &|job, value| job.name = Some(value.clone()))?;
    fill(Field::Sha.column(), &|job, value| job.sha = Some(value.clone()))?;
    fill(Field::Sha.alias_column(), &|job, value| job.merge_sha = Some(value.clone()))?;
    fill(Field::Event.column(), &|job, value| job.event = Some(value.clone()))?;
    fill(Field::Branch.column(), &|job, value| job.branch = Some(value.clone()))?;
    fill(Field::Base.column(), &|job, value| job.base = Some(value.clone()))?;
    fill(Field::Pr.column(), &|job, value| job.pr = Some(value.clone()))?;
    fill(Field::Attempt.column(), &|job, value| job.attempt = value.parse().ok())?;
    fill(Field::Conclusion.column(), &|job, value| job.conclusion = value.parse().unwrap_or_default())?;
    fill(Field::Signature.column(), &|job, value| job.signature = value.parse().ok())?;
    fill(GENERIC_COLUMN.to_owned(), &|job, _| job.signature = None)?;
    fill(INHERITED_COLUMN.to_owned(), &|job, value| job.inherited_from = value.parse().ok())?;
    fill(SECOND_FAULT_COLUMN.to_owned(), &|job, _| job.has_second_fault = true)?;
    fill(Field::Matrix.column(), &|job, value| job.values.push(value.clone()))?;
    fill(Field::Workflow.column(), &|job, value| job.workflows.push(value.clone()))?;
    fill(Field::Workflow.alias_column(), &|job, value| job.workflows.push(value.clone()))?;
    Ok((History::new(outlines), numbers))
}

/// An intersection goes through both sets, which for each of a column's many small ones is slow.
pub(crate) fn common(few: &RoaringBitmap, many: &RoaringBitmap) -> RoaringBitmap {
    if few.len() > 256 { few & many } else { few.iter().filter(|&job| many.contains(job)).collect() }
}

/// The jobs that have one of these conclusions.
pub(crate) fn ended_in(snapshot: &dyn Snapshot, is_wanted: fn(Conclusion) -> bool) -> Result<RoaringBitmap> {
    let column = snapshot.column(&Field::Conclusion.column())?;
    Ok(column.iter().filter(|(name, _)| name.parse().is_ok_and(is_wanted)).map(|(_, jobs)| jobs).union())
}

/// The jobs whose value of `field` has the same `key` as that of one of `jobs`.
pub(crate) fn sharing(
    snapshot: &dyn Snapshot,
    jobs: &RoaringBitmap,
    field: &Field,
    key: fn(&str) -> Cow<'_, str>,
) -> Result<RoaringBitmap> {
    let column = snapshot.column(&field.column())?;
    let keys: HashSet<_> =
        column.iter().filter(|(_, having)| !common(having, jobs).is_empty()).map(|(value, _)| key(value)).collect();
    Ok(column.iter().filter(|(value, _)| keys.contains(&key(value))).map(|(_, having)| having).union())
}

/// Jobs without a repository count as one.
pub(crate) fn whole_repos(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<RoaringBitmap> {
    let scope = sharing(snapshot, jobs, &Field::Repo, |repo| repo.to_lowercase().into())?;
    if jobs.is_subset(&scope) {
        return Ok(scope);
    }
    let housed = snapshot.column(&Field::Repo.column())?.iter().map(|(_, having)| having).union();
    Ok(scope | (snapshot.roster()?.all() - housed))
}

/// `repos` must be the [`whole_repos`] of `jobs`, or more.
pub(crate) fn whole_runs(
    snapshot: &dyn Snapshot,
    jobs: &RoaringBitmap,
    repos: &RoaringBitmap,
) -> Result<RoaringBitmap> {
    let roster = snapshot.roster()?;
    let runs: HashSet<RunId> = roster.rows(jobs).map(|row| row.run_id).collect();
    let members = roster.rows(repos).filter(|row| runs.contains(&row.run_id)).map(|row| row.no);
    Ok(RoaringBitmap::from_sorted_iter(members).expect("they come in order"))
}

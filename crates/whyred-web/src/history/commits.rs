//! Loads the jobs of the newest commits, and sorts them by commit and by job.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use roaring::RoaringBitmap;
use whyred_query::{Field, UNDATED_COLUMN};
use whyred_service::wording::short_sha;
use whyred_service::{Result, links};
use whyred_store::{JobNo, JobQuery, JobRow, JobSet, Order, Snapshot};

use crate::chart::short_day;
use crate::facet_counts::{FacetCounts, values_by_job};

/// This many of the newest jobs are read first, and four times as many whenever they cover too few commits.
const JOBS_READ_FIRST: usize = 4096;

/// The name of the row that has all jobs without a name.
pub(super) const UNNAMED: &str = "unnamed jobs";

/// The heading of one column.
#[derive(Clone)]
pub(super) struct Commit {
    pub(super) name: String,
    pub(super) day: String,
    pub(super) link: String,
}

/// A job's runs, oldest first, each with the position of its commit.
pub(super) type Runs<'a> = Vec<(usize, &'a JobRow)>;

/// Lists the jobs of at least the newest `wanted` commits.
pub(super) fn of_newest_commits(snapshot: &Snapshot<'_>, jobs: &JobSet, wanted: usize) -> Result<RoaringBitmap> {
    let mut limit = JOBS_READ_FIRST;
    loop {
        let rows = snapshot.first(&jobs.query(), Order::NewestFirst, limit)?;
        let newest: RoaringBitmap = rows.iter().map(|row| row.no).collect();
        if rows.len() < limit {
            return Ok(newest);
        }
        // A commit that has older jobs too belongs further back, even if it was run again lately.
        let shas = values_by_job(snapshot, &Field::Sha, &newest)?;
        let sha_of_run: HashMap<_, _> =
            rows.iter().filter_map(|row| Some((row.run_id, shas.get(&row.no)?.first()?))).collect();
        let distinct: HashSet<_> = sha_of_run.values().collect();
        let on_these_commits = JobQuery::is_one_of(&Field::Sha.column(), distinct);
        let older = snapshot.narrowed(jobs, on_these_commits.and(JobQuery::among(&newest).negated()))?;
        let older_shas: HashMap<String, u64> = snapshot.value_counts(&Field::Sha, &older)?.into_iter().collect();
        let commit_of = |row: &JobRow| sha_of_run.get(&row.run_id).copied().ok_or(row.run_id);
        let is_whole = |row: &&JobRow| !commit_of(row).is_ok_and(|sha| older_shas.contains_key(&**sha));
        let commits: HashSet<_> = rows.iter().filter(is_whole).map(commit_of).collect();
        if commits.len() > wanted {
            return Ok(rows.iter().filter(is_whole).map(|row| row.no).collect());
        }
        limit = limit.saturating_mul(4);
    }
}

/// A job's name and runs.
type Series<'a> = (String, Runs<'a>);

/// Returns the commits, oldest first, and the runs of each job. A run with no commit gets a column of its own.
pub(super) fn group_by_commit_and_job<'a>(
    snapshot: &Snapshot<'_>,
    facet_counts: &'a FacetCounts,
    jobs: &RoaringBitmap,
) -> Result<(Vec<Commit>, Vec<Series<'a>>)> {
    let undated = snapshot.find(&JobQuery::among(jobs).and(JobQuery::has(UNDATED_COLUMN)))?;
    let shas = values_by_job(snapshot, &Field::Sha, jobs)?;
    let numbers = values_by_job(snapshot, &Field::Run, jobs)?;
    let names = values_by_job(snapshot, &Field::Job, jobs)?;
    let by_position = (1..).map(|position: u32| values_by_job(snapshot, &Field::Axis(position.to_string()), jobs));
    let axes =
        by_position.take_while(|axis| !axis.as_ref().is_ok_and(HashMap::is_empty)).collect::<Result<Vec<_>>>()?;
    let first =
        |values: &HashMap<JobNo, Vec<Arc<str>>>, row: &JobRow| values.get(&row.no).map(|values| values[0].clone());
    let mut rows = Vec::from_iter(facet_counts.rows.iter());
    rows.sort_unstable_by_key(|row| Reverse(row.rank()));
    let number_of = |row: &JobRow| first(&numbers, row)?.parse::<u64>().ok().filter(|_| undated.contains(row.no));
    sort_by_number_in_place(&mut rows, number_of);
    let oldest_first = || rows.iter().copied();
    // A job that checked nothing out has the commit of its run.
    let sha_of_run: HashMap<_, _> = oldest_first().filter_map(|row| Some((row.run_id, first(&shas, row)?))).collect();
    let mut commits = Vec::new();
    let mut positions = HashMap::new();
    // The runs are grouped by job name, and then by matrix values.
    let mut runs: HashMap<_, HashMap<_, Runs<'a>>> = HashMap::new();
    for row in oldest_first() {
        let sha = sha_of_run.get(&row.run_id).map(|sha| short_sha(sha));
        let position = *positions.entry(sha.clone().ok_or(row.run_id)).or_insert_with(|| {
            let name = sha.or_else(|| first(&numbers, row).map(|number| format!("#{number}")));
            let day = short_day(row.created, undated.contains(row.no));
            commits.push(Commit { name: name.unwrap_or_else(|| "run".to_owned()), day, link: links::run(row.run_id) });
            commits.len() - 1
        });
        let name = first(&names, row).unwrap_or_else(|| UNNAMED.into());
        let values: Vec<Arc<str>> = axes.iter().filter_map(|axis| first(axis, row)).collect();
        runs.entry(name).or_default().entry(values).or_default().push((position, row));
    }
    let mut labelled = Vec::new();
    for (name, variants) in runs {
        let is_alone = variants.len() == 1;
        for (values, runs) in variants {
            let says_all = values.is_empty() || (is_alone && values.iter().all(|value| name.contains(&**value)));
            labelled.push((if says_all { name.to_string() } else { format!("{name} ({})", values.join(", ")) }, runs));
        }
    }
    Ok((commits, labelled))
}

/// Sorts the rows that have a number among themselves, and leaves the others where they are.
///
/// Runs without a date were added in any order, but their numbers tell the true one.
fn sort_by_number_in_place(rows: &mut [&JobRow], number_of: impl Fn(&JobRow) -> Option<u64>) {
    let places = Vec::from_iter((0..rows.len()).filter(|&place| number_of(rows[place]).is_some()));
    let mut numbered = Vec::from_iter(places.iter().map(|&place| rows[place]));
    numbered.sort_by_cached_key(|row| number_of(row));
    for (place, row) in places.into_iter().zip(numbered) {
        rows[place] = row;
    }
}

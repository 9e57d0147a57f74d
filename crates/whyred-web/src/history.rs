//! Renders `/history`, a table of jobs by commits that shows where each streak of failures began.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use askama::Template;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_model::Conclusion;
use whyred_query::{Expr, Field};
use whyred_service::links::{self, NONE};
use whyred_service::wording::{count, short_sha};
use whyred_service::{Result, Service, ServiceError};
use whyred_store::{Bucket, JobNo, JobQuery, JobRow, JobSet, Order, Snapshot};

use crate::facet_counts::{FacetCounts, values_by_job};
use crate::html::{Html, word};
use crate::natural_order::natural_key;
use crate::page::Choice;
use crate::{Page, welcome};

const TAB: &str = "History";
const COMMITS_PER_PAGE: usize = 16;
/// The start of a streak is looked for in at least this many commits before those on the page.
const COMMITS_LOOKED_BACK: usize = 100;
/// This many of the newest jobs are read first, and four times as many whenever they cover too few commits.
const JOBS_READ_FIRST: usize = 4096;
const MAX_JOBS: usize = 300;
const MAIN_BRANCHES: [&str; 2] = ["main", "master"];
const MAX_CHOICES: usize = 500;

/// The query string of the history page. An empty field is chosen automatically.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    repo: String,
    workflow: String,
    branch: String,
    /// The number of newest commits to skip.
    skip: usize,
}

/// The history page.
#[derive(Template)]
#[template(path = "history.html")]
struct History {
    /// The label, parameter name and choices of each drop-down list.
    pickers: Vec<(&'static str, &'static str, Vec<Choice>)>,
    /// The columns, newest commit first.
    commits: Vec<Commit>,
    rows: Vec<Row>,
    left_out: Option<String>,
    newer: Option<String>,
    older: Option<String>,
}

/// The heading of one column.
#[derive(Clone)]
struct Commit {
    name: String,
    day: String,
    link: String,
}

/// The outcomes of one job across commits.
struct Row {
    name: String,
    /// The job's current streak of failures: the introductory words, the first commit's name, and a link to the job
    /// there.
    streak: Option<(&'static str, String, String)>,
    cells: Vec<Option<Cell>>,
}

/// The outcome of one job at one commit.
#[derive(Clone)]
struct Cell {
    conclusion: Conclusion,
    icon: Html,
    starts_streak: bool,
    /// True if the job passed after failing on the same commit.
    was_retried: bool,
    link: String,
}

/// Renders the history of one workflow on one branch.
pub fn page(service: &Service, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.snapshot()?;
    let Some(newest) = snapshot.first(&JobQuery::ALL, Order::NewestFirst, 1)?.pop() else {
        return Ok(welcome::page().with_warnings(service.source_warnings(&Expr::and([]))?));
    };
    let newest_repo = snapshot.job(newest.no)?.summary.repo.clone().unwrap_or_else(|| NONE.to_owned());
    let all = snapshot.select(&JobQuery::ALL)?;
    let (repo, jobs, repos) = choose_value(snapshot, &Field::Repo, &all, &parameters.repo, &[&newest_repo])?;
    if ![&repo, ""].iter().any(|known| known.eq_ignore_ascii_case(&parameters.repo)) {
        return Err(ServiceError::NotFound(format!("no job of the repository `{}` is stored", parameters.repo)));
    }
    let (branch, mut jobs, branches) =
        choose_value(snapshot, &Field::Branch, &jobs, &parameters.branch, &MAIN_BRANCHES)?;
    // A fork's branch can have the name of the repository's own.
    let without_pull_requests = snapshot.narrowed(&jobs, JobQuery::has(Field::Pr.column()).negated())?;
    if MAIN_BRANCHES.contains(&branch.as_str()) && snapshot.len_of(&without_pull_requests)? > 0 {
        jobs = without_pull_requests;
    }
    let (workflow, jobs, workflows) = choose_value(snapshot, &Field::Workflow, &jobs, &parameters.workflow, &[])?;
    let jobs =
        of_newest_commits(snapshot, &jobs, parameters.skip.saturating_add(COMMITS_PER_PAGE + COMMITS_LOOKED_BACK))?;
    let facet_counts = &FacetCounts::new(snapshot, &jobs)?;
    let (commits, runs_of_jobs) = group_by_commit_and_job(snapshot, facet_counts, &jobs)?;

    let shown = commits.len().saturating_sub(parameters.skip.saturating_add(COMMITS_PER_PAGE))
        ..commits.len().saturating_sub(parameters.skip);
    let row = |(name, runs): (String, BTreeMap<usize, Vec<&JobRow>>)| {
        let (cells, streak) = cells_and_streak(facet_counts, &runs);
        let has_passed = cells.values().any(|cell| cell.conclusion == Conclusion::Success);
        let lead = if has_passed { "red since" } else { "red since at least" };
        let streak = streak.map(|index| (lead, commits[index].name.clone(), cells[&index].link.clone()));
        Row { name, streak, cells: shown.clone().rev().map(|index| cells.get(&index).cloned()).collect() }
    };
    let mut rows: Vec<Row> =
        runs_of_jobs.into_iter().map(row).filter(|row| row.cells.iter().any(Option::is_some)).collect();
    rows.sort_by_cached_key(|row| {
        let was_red = row.cells.iter().flatten().any(|cell| cell.conclusion.is_red() || cell.was_retried);
        (row.streak.is_none(), !was_red, natural_key(&row.name))
    });
    let left_out = rows.len().saturating_sub(MAX_JOBS) as u64;
    rows.truncate(MAX_JOBS);
    let at = |skip: usize| {
        links::with_query(
            "/history",
            &[("repo", &repo), ("branch", &branch), ("workflow", &workflow), ("skip", &skip.to_string())],
        )
    };
    let page = History {
        pickers: vec![
            ("Repository", "repo", repos),
            ("Branch", "branch", branches),
            ("Workflow", "workflow", workflows),
        ],
        commits: commits[shown.clone()].iter().rev().cloned().collect(),
        rows,
        left_out: (left_out > 0).then(|| count(left_out, "more job")),
        newer: (parameters.skip > 0).then(|| at(parameters.skip.saturating_sub(COMMITS_PER_PAGE))),
        older: (shown.start > 0).then(|| at(parameters.skip + COMMITS_PER_PAGE)),
    };
    Ok(Page::new(TAB, &format!("History of {repo}"), &page).with_warnings(service.source_warnings_for(Some(&repo))?))
}

/// Chooses a field's value: the wanted one if these jobs have it, else the usual one, else the commonest. Returns the
/// value, its jobs and the choices for a drop-down list.
fn choose_value(
    snapshot: &Snapshot<'_>,
    field: &Field,
    jobs: &JobSet,
    wanted: &str,
    usual: &[&str],
) -> Result<(String, JobSet, Vec<Choice>)> {
    let mut buckets = snapshot.counts_by(std::slice::from_ref(field), jobs)?;
    let name = |bucket: &Bucket| bucket.key[0].as_deref().unwrap_or(NONE).to_owned();
    buckets.sort_by_cached_key(|bucket| {
        let name = name(bucket);
        (!name.eq_ignore_ascii_case(wanted), !usual.contains(&name.as_str()), Reverse(bucket.count))
    });
    buckets.truncate(MAX_CHOICES);
    let value = buckets.first().map(name).unwrap_or_default();
    let having = JobQuery::in_bucket(field.column(), buckets.first().and_then(|bucket| bucket.key[0].as_deref()));
    let mut names = Vec::from_iter(buckets.iter().map(name));
    names.sort_by_cached_key(|name| natural_key(name));
    let choices = Choice::list(names.into_iter().map(|name| (name.clone(), name)), &value);
    Ok((value, snapshot.narrowed(jobs, having)?, choices))
}

/// Lists the jobs of at least the newest `wanted` commits.
fn of_newest_commits(snapshot: &Snapshot<'_>, jobs: &JobSet, wanted: usize) -> Result<RoaringBitmap> {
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

/// A job's runs by the positions of their commits, oldest first.
type Runs<'a> = BTreeMap<usize, Vec<&'a JobRow>>;

/// A job's name and runs.
type Series<'a> = (String, Runs<'a>);

/// Returns the commits, oldest first, and the runs of each job. A run with no commit gets a column of its own.
fn group_by_commit_and_job<'a>(
    snapshot: &Snapshot<'_>,
    facet_counts: &'a FacetCounts,
    jobs: &RoaringBitmap,
) -> Result<(Vec<Commit>, Vec<Series<'a>>)> {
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
            let day = row.created_at().map(|time| time.strftime("%b %-d").to_string()).unwrap_or_default();
            commits.push(Commit { name: name.unwrap_or_else(|| "run".to_owned()), day, link: links::run(row.run_id) });
            commits.len() - 1
        });
        let name = first(&names, row).unwrap_or_else(|| "unnamed job".into());
        let values: Vec<Arc<str>> = axes.iter().filter_map(|axis| first(axis, row)).collect();
        runs.entry(name).or_default().entry(values).or_default().entry(position).or_default().push(row);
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

/// Returns a job's cells, and the position where its streak began if it is failing now. A cancelled run neither starts
/// nor ends a streak.
fn cells_and_streak(facet_counts: &FacetCounts, runs: &Runs<'_>) -> (HashMap<usize, Cell>, Option<usize>) {
    let mut cells = HashMap::new();
    let mut streak = None;
    for (&position, tries) in runs {
        let has_ended = |row: &&&JobRow| facet_counts.conclusion(row.no).has_outcome();
        let Some(last) = tries.iter().rfind(has_ended).or(tries.last()) else { continue };
        let conclusion = facet_counts.conclusion(last.no);
        let has_passed = conclusion == Conclusion::Success;
        let starts_streak = conclusion.is_red() && streak.is_none();
        if starts_streak {
            streak = Some(position);
        } else if has_passed {
            streak = None;
        }
        let was_retried = has_passed && tries.iter().any(|row| facet_counts.conclusion(row.no).is_red());
        cells.insert(
            position,
            Cell { conclusion, icon: Html::icon(conclusion), starts_streak, was_retried, link: links::job(last.id) },
        );
    }
    (cells, streak)
}

impl Cell {
    fn label(&self) -> String {
        match (self.starts_streak, self.was_retried) {
            (true, _) => format!("{}, which began a red streak", word(self.conclusion)),
            (_, true) => "passed after a failure on the same commit".to_owned(),
            _ => word(self.conclusion).to_owned(),
        }
    }
}

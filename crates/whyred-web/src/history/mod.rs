//! Renders `/history`, a table of jobs by commits that shows where each streak of failures began.

mod commits;
mod picker;
mod row;

use askama::Template;
use http::StatusCode;
use serde::Deserialize;
use whyred_model::Conclusion;
use whyred_query::{Field, UNDATED_COLUMN};
use whyred_service::wording::count;
use whyred_service::{Result, ServiceError, links};
use whyred_store::{JobQuery, JobSet, Order, Snapshot};

use self::commits::{Commit, group_by_commit_and_job, of_newest_commits};
use self::picker::Picker;
use self::row::Row;
use crate::facet_counts::FacetCounts;
use crate::html::Html;
use crate::natural_order::natural_key;
use crate::{Page, Visit, welcome};

const TAB: &str = "History";
const COMMITS_PER_PAGE: usize = 16;
/// The start of a streak is looked for in at least this many commits before those on the page.
const COMMITS_LOOKED_BACK: usize = 100;
const MAX_JOBS: usize = 300;
const MAIN_BRANCHES: [&str; 2] = ["main", "master"];

/// The query string of the history page. An empty field is chosen automatically.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    repo: String,
    workflow: String,
    branch: String,
    /// The page's own form sets this, since its lists still hold the values of the repository or branch before.
    picked: bool,
    /// The number of newest commits to skip.
    skip: usize,
}

/// The history page.
#[derive(Template)]
#[template(path = "history.html")]
struct History<'a> {
    /// The label and the parameter name of each drop-down list.
    pickers: [(&'static str, &'static str, &'a Picker); 3],
    /// Says that no job has the branch or the workflow that was asked for.
    absence: Option<Html>,
    table: Option<Table>,
}

struct Table {
    /// The columns, newest commit first.
    commits: Vec<Commit>,
    rows: Vec<Row>,
    left_out: Option<String>,
    /// The label and the link of each button that leads to other commits.
    pages: Vec<(&'static str, String)>,
}

/// Renders the history of one workflow on one branch.
pub fn page(visit: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let snapshot = &visit.service.snapshot()?;
    if !snapshot.any(&JobQuery::ALL)? {
        return welcome::page(visit);
    }
    let has_repo_and_date = JobQuery::has(Field::Repo.column()).and(JobQuery::has(UNDATED_COLUMN).negated());
    let newest =
        snapshot.first(&has_repo_and_date, Order::NewestFirst, 1)?.pop().map(|row| snapshot.job(row.no)).transpose()?;
    let newest_repo = Vec::from_iter(newest.as_ref().and_then(|job| job.summary.repo.as_deref()));
    let all = snapshot.select(&JobQuery::ALL)?;
    let repo = Picker::new(snapshot, &Field::Repo, &all, &parameters.repo, &newest_repo)?;
    if let Some(unknown) = &repo.unknown {
        return Err(ServiceError::NotFound(format!("no job of the repository `{unknown}` is stored")));
    }
    let mut branch = Picker::new(snapshot, &Field::Branch, &repo.jobs, &parameters.branch, &MAIN_BRANCHES)?;
    // A fork's branch can have the name of the repository's own.
    let without_pull_requests = snapshot.narrowed(&branch.jobs, JobQuery::has(Field::Pr.column()).negated())?;
    if MAIN_BRANCHES.contains(&branch.value.as_str()) && snapshot.len_of(&without_pull_requests)? > 0 {
        branch.jobs = without_pull_requests;
    }
    let workflow = Picker::new(snapshot, &Field::Workflow, &branch.jobs, &parameters.workflow, &[])?;
    let absence = match (&branch.unknown, &workflow.unknown) {
        (Some(unknown), _) => Some(format!("No job of `{}` on the branch `{unknown}` is stored.", repo.value)),
        (_, Some(unknown)) => Some(format!("No run of the workflow `{unknown}` on `{}` is stored.", branch.value)),
        (None, None) => None,
    };
    let has_table = absence.is_none() || parameters.picked;
    let instead = match has_table {
        true => format!("This is the workflow `{}` on `{}`.", workflow.value, branch.value),
        false => "Choose another above.".to_owned(),
    };
    let place = [("repo", &*repo.value), ("branch", &branch.value), ("workflow", &workflow.value)];
    let page = History {
        pickers: [("Repository", "repo", &repo), ("Branch", "branch", &branch), ("Workflow", "workflow", &workflow)],
        absence: absence.map(|absence| Html::message(&format!("{absence} {instead}"))),
        table: has_table.then(|| Table::new(snapshot, &workflow.jobs, place, parameters.skip)).transpose()?,
    };
    let status = if has_table { StatusCode::OK } else { StatusCode::NOT_FOUND };
    let warnings = visit.service.source_warnings_for(Some(&repo.value))?;
    Ok(Page::new(TAB, &format!("History of {}", repo.value), &page).with_status(status).with_warnings(warnings))
}

impl Table {
    /// Builds the table of these jobs. `place` has the parameters that select them.
    fn new(snapshot: &Snapshot<'_>, jobs: &JobSet, place: [(&str, &str); 3], skip: usize) -> Result<Self> {
        let jobs = of_newest_commits(snapshot, jobs, skip.saturating_add(COMMITS_PER_PAGE + COMMITS_LOOKED_BACK))?;
        let counts = &FacetCounts::new(snapshot, &jobs)?;
        let (commits, runs_of_jobs) = group_by_commit_and_job(snapshot, counts, &jobs)?;
        let end = commits.len().saturating_sub(skip);
        let shown = end.saturating_sub(COMMITS_PER_PAGE)..end;
        let on_page =
            runs_of_jobs.into_iter().filter(|(_, runs)| runs.iter().any(|(position, _)| shown.contains(position)));
        let mut rows =
            Vec::from_iter(on_page.map(|(name, runs)| Row::new(name, &runs, counts, &commits, shown.clone())));
        rows.sort_by_cached_key(|row| (row.streak.is_empty(), !row.was_red(), natural_key(&row.name)));
        let left_out = rows.len().saturating_sub(MAX_JOBS) as u64;
        rows.truncate(MAX_JOBS);
        let at = |skip: usize| links::with_query("/history", &[&place[..], &[("skip", &skip.to_string())]].concat());
        let pages = [
            (skip > 0).then(|| ("Newer commits", at(skip.saturating_sub(COMMITS_PER_PAGE)))),
            (shown.start > 0).then(|| ("Older commits", at(skip + COMMITS_PER_PAGE))),
        ];
        Ok(Self {
            commits: commits[shown].iter().rev().cloned().collect(),
            rows,
            left_out: (left_out > 0).then(|| count(left_out, "more job")),
            pages: pages.into_iter().flatten().collect(),
        })
    }
}

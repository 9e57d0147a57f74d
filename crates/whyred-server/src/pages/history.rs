//! `/history`: commits by jobs, and where each red streak began.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use askama::Template;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_model::Conclusion;
use whyred_query::{Expr, Field};
use whyred_store::{JobNo, JobRow};

use super::census::{Census, Split, covered, natural_key};
use super::html::{Html, word};
use super::{Choice, Page, status};
use crate::Service;
use crate::error::{Result, ServiceError};
use crate::links::{self, NONE};
use crate::wording::{count, short_sha};

const TAB: &str = "History";
const COMMITS_PER_PAGE: usize = 16;
const MAX_JOBS: usize = 300;
const MAX_CHOICES: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    repo: String,
    workflow: String,
    branch: String,
    /// How many of the newest commits to pass over.
    skip: usize,
}

#[derive(Template)]
#[template(path = "history.html")]
struct History {
    /// Each with its label and its parameter.
    pickers: Vec<(&'static str, &'static str, Vec<Choice>)>,
    /// Newest first.
    commits: Vec<Commit>,
    rows: Vec<Row>,
    left_out: Option<String>,
    newer: Option<String>,
    older: Option<String>,
}

#[derive(Clone)]
struct Commit {
    name: String,
    day: String,
    link: String,
}

struct Row {
    name: String,
    /// Its present red streak: the words that lead up to its first commit, that commit, and its job there.
    streak: Option<(&'static str, String, String)>,
    cells: Vec<Option<Cell>>,
}

#[derive(Clone)]
struct Cell {
    conclusion: Conclusion,
    mark: Html,
    starts_streak: bool,
    /// It passed, after failing on the same commit.
    was_retried: bool,
    link: String,
}

pub(crate) fn page(service: &Service, parameters: &Parameters) -> Result<Page> {
    let snapshot = &*service.snapshot()?;
    let census = &Census::new(snapshot)?;
    let Some(newest) = census.roster.newest_first().next() else {
        return Ok(status::welcome().with_warnings(service.source_warnings(&Expr::and([]))?));
    };
    let (repo, jobs, repos) =
        pick(census, &Field::Repo, census.roster.all(), &parameters.repo, |_, jobs| jobs.contains(newest.no))?;
    if ![&repo, ""].iter().any(|known| known.eq_ignore_ascii_case(&parameters.repo)) {
        return Err(ServiceError::NotFound(format!("no job of the repository `{}` is stored", parameters.repo)));
    }
    let (branch, mut jobs, branches) =
        pick(census, &Field::Branch, &jobs, &parameters.branch, |name, _| ["main", "master"].contains(&name))?;
    // A fork's branch can have the name of the repository's own.
    let of_pull_requests = covered(&census.split(&Field::Pr, &jobs)?);
    if ["main", "master"].contains(&branch.as_str()) && of_pull_requests != jobs {
        jobs -= of_pull_requests;
    }
    let (workflow, jobs, workflows) = pick(census, &Field::Workflow, &jobs, &parameters.workflow, |_, _| false)?;
    let (commits, runs_of_jobs) = arrange(census, &jobs)?;

    let shown = commits.len().saturating_sub(parameters.skip.saturating_add(COMMITS_PER_PAGE))
        ..commits.len().saturating_sub(parameters.skip);
    let row = |(name, runs): (String, BTreeMap<usize, Vec<&JobRow>>)| {
        let (cells, streak) = follow(census, &runs);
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
    let left_out = Some(rows.split_off(MAX_JOBS.min(rows.len())).len() as u64).filter(|&jobs| jobs > 0);
    let at = |skip: usize| {
        links::with(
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
        left_out: left_out.map(|jobs| count(jobs, "more job")),
        newer: (parameters.skip > 0).then(|| at(parameters.skip.saturating_sub(COMMITS_PER_PAGE))),
        older: (shown.start > 0).then(|| at(parameters.skip + COMMITS_PER_PAGE)),
    };
    Ok(Page::new(TAB, &format!("History of {repo}"), &page).with_warnings(service.source_warnings_for(Some(&repo))?))
}

/// The wanted value of a field if these jobs have it, else the usual one, else the commonest; with its jobs and the choices.
fn pick(
    census: &Census<'_>,
    field: &Field,
    jobs: &RoaringBitmap,
    wanted: &str,
    is_usual: impl Fn(&str, &RoaringBitmap) -> bool,
) -> Result<(String, RoaringBitmap, Vec<Choice>)> {
    let mut split: Split = census.split(field, jobs)?;
    split.extend(Some((NONE.to_owned(), jobs - covered(&split))).filter(|(_, rest)| !rest.is_empty()));
    split.sort_by_key(|(value, jobs)| {
        (!value.eq_ignore_ascii_case(wanted), !is_usual(value, jobs), Reverse(jobs.len()))
    });
    split.truncate(MAX_CHOICES);
    let (value, jobs) = split.first().cloned().unwrap_or_default();
    split.sort_by_cached_key(|(value, _)| natural_key(value));
    let choices = Choice::list(split.into_iter().map(|(value, _)| (value.clone(), value)), &value);
    Ok((value, jobs, choices))
}

/// A job's runs by the positions of their commits, oldest first.
type Runs<'a> = BTreeMap<usize, Vec<&'a JobRow>>;

/// A job's name and runs.
type Series<'a> = (String, Runs<'a>);

/// The commits, oldest first, and the jobs. A run with no commit stands for one.
fn arrange<'a>(census: &'a Census<'_>, jobs: &RoaringBitmap) -> Result<(Vec<Commit>, Vec<Series<'a>>)> {
    let [shas, numbers, names] = [Field::Sha, Field::Run, Field::Job].map(|field| census.values(&field, jobs));
    let (shas, numbers, names) = (shas?, numbers?, names?);
    let by_position = (1..).map(|position: u32| census.values(&Field::Axis(position.to_string()), jobs));
    let axes =
        by_position.take_while(|axis| !axis.as_ref().is_ok_and(HashMap::is_empty)).collect::<Result<Vec<_>>>()?;
    let first =
        |values: &HashMap<JobNo, Vec<Arc<str>>>, row: &JobRow| values.get(&row.no).map(|values| values[0].clone());
    let oldest_first = || census.roster.newest_first().rev().filter(|row| jobs.contains(row.no));
    // A job that checked nothing out has the commit of its run.
    let sha_of_run: HashMap<_, _> = oldest_first().filter_map(|row| Some((row.run_id, first(&shas, row)?))).collect();
    let (mut commits, mut positions, mut runs) =
        (Vec::new(), HashMap::new(), HashMap::<_, HashMap<_, Runs<'a>>>::new());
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

/// A job's cells, and where its streak began if it is red now. A cancelled run neither starts nor ends one.
fn follow(census: &Census<'_>, runs: &Runs<'_>) -> (HashMap<usize, Cell>, Option<usize>) {
    let (mut cells, mut streak) = (HashMap::new(), None);
    for (&position, tries) in runs {
        let has_ended =
            |row: &&&JobRow| census.conclusion(row.no).is_red() || census.conclusion(row.no) == Conclusion::Success;
        let Some(last) = tries.iter().rfind(has_ended).or(tries.last()) else { continue };
        let conclusion = census.conclusion(last.no);
        let (has_passed, starts_streak) = (conclusion == Conclusion::Success, conclusion.is_red() && streak.is_none());
        streak = if starts_streak { Some(position) } else { streak.filter(|_| !has_passed) };
        let was_retried = has_passed && tries.iter().any(|row| census.conclusion(row.no).is_red());
        cells.insert(
            position,
            Cell { conclusion, mark: Html::mark(conclusion), starts_streak, was_retried, link: links::job(last.id) },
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

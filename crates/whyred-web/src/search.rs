//! Renders `/`, the search page, with its results, facets and charts.

use askama::Template;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use whyred_query::{Expr, Field, RowKind};
use whyred_service::wording::count;
use whyred_service::{Result, SearchRequest, Service, links};
use whyred_store::{JobQuery, JobSet, Snapshot, select};

use crate::answer::Answer;
use crate::chart::{Histogram, period};
use crate::facets::Facets;
use crate::grid::{Family, Grid, GridSpec, Population, families};
use crate::hits::{HitEntry, RunEntry};
use crate::page::Choice;
use crate::refiner::Refiner;
use crate::search_box::SearchBox;
use crate::{Page, welcome};

const TAB: &str = "Search";
const LINES_PER_HIT: usize = 3;
const ROWS_PER_PAGE: usize = 100;
const RUNS_PER_PAGE: usize = 20;
const MATRICES_OFFERED: usize = 100;
/// A longer query would make each of a hundred links too long for some servers.
const MAX_LINKED_BYTES: usize = 2000;
const EXAMPLES: [&str; 4] = ["is:failure since:7d", "is:flaky", "no space left", "is:failure | rate by matrix"];

/// The query string of the search page. `matrix`, `rows` and `columns` choose the grid.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    pub q: String,
    /// The kind of results to list: `jobs` or `runs`.
    view: String,
    cursor: String,
    /// The number of runs to skip.
    skip: usize,
    matrix: String,
    rows: String,
    columns: String,
}

/// The search page. It has no results if the query was refused.
#[derive(Template)]
#[template(path = "search.html")]
struct Search<'a> {
    search_box: SearchBox<'a>,
    examples: Vec<(&'static str, String)>,
    results: Option<Results>,
}

/// Everything that the search page shows under the search box.
#[derive(Default)]
struct Results {
    total: String,
    took_ms: f64,
    /// The label and link of each view, and whether it is the current one.
    views: Vec<(&'static str, String, bool)>,
    actions: Vec<(&'static str, String)>,
    histogram: Option<Histogram>,
    facets: Option<Facets>,
    grid: Option<Grid>,
    answer: Answer,
    /// Says that jobs match, but that the stages leave nothing of them.
    emptiness: Option<String>,
    hits: Vec<HitEntry>,
    runs: Vec<RunEntry>,
    next: Option<String>,
}

/// Runs the query and renders its results. A blank query lists the newest runs.
pub fn page(service: &Service, parameters: &Parameters) -> Result<Page> {
    let text = parameters.q.replace("\r\n", "\n");
    let text = text.as_str();
    let is_blank = text.trim().is_empty();
    let snapshot = &service.snapshot_for_text(text)?;
    if is_blank && !snapshot.any(&JobQuery::ALL)? {
        return Ok(welcome::page().with_warnings(service.source_warnings(&Expr::and([]))?));
    }
    let title = if is_blank { TAB } else { text };
    // Runs are those of all matching jobs, so they cannot stand for a result that stages have narrowed or turned into rows.
    let stages = text
        .contains('|')
        .then(|| service.parse(text).ok())
        .flatten()
        .map(|parsed| parsed.query.stages)
        .unwrap_or_default();
    let wants_runs = parameters.view == "runs" || (is_blank && parameters.view.is_empty());
    let lists_runs = wants_runs && stages.job_order().is_some();
    let lists_rows = stages.result().is_part_of_job();
    let request = SearchRequest {
        q: text.to_owned(),
        limit: if lists_rows { stages.limit().or(Some(ROWS_PER_PAGE)) } else { lists_runs.then_some(0) },
        max_matches: Some(LINES_PER_HIT),
        cursor: Some(parameters.cursor.clone()),
        ..SearchRequest::default()
    };
    let (reply, jobs) = match service.search_in(snapshot, &request) {
        Ok(found) => found,
        Err(error) => {
            let search =
                Search { search_box: SearchBox::refused("/", text, error)?, examples: Vec::new(), results: None };
            return Ok(Page::new(TAB, title, &search).with_status(StatusCode::BAD_REQUEST));
        }
    };
    let statistics = snapshot.statistics(&jobs)?;
    let read = reply.query.as_str();
    let view = if lists_runs { "runs" } else { parameters.view.as_str() };
    let Parameters { matrix, rows, columns, .. } = parameters;
    let kept = [("view", view), ("matrix", matrix), ("rows", rows), ("columns", columns)];
    let refiner =
        &Refiner::new("/", reply.query.typed().clone(), kept.map(|(name, value)| (name, value.to_owned())).into());
    let at_least = if reply.partial { "At least " } else { "" };
    let mut results = Results {
        total: format!("{at_least}{}", count(reply.total, "job")),
        took_ms: reply.took_ms,
        ..Results::default()
    };
    let stages = &refiner.query.stages;
    let lists_jobs = stages.result() == RowKind::Jobs;
    let is_linkable = read.len() <= MAX_LINKED_BYTES;
    // The printed reading is one line, so only the typed text tells the next page that it is a paste.
    let next_query = if text.trim().contains('\n') { text } else { read };
    let next = |name, value: &str| links::with_query("/", &[&[("q", next_query), (name, value)], &kept[..]].concat());
    let filter = service.expand_saved(&refiner.query.filter)?;
    let terms = filter.positive_leaves().into_iter().filter(|leaf| matches!(leaf, Expr::Text(_)));
    let find = Some(Expr::or(terms.cloned()).to_string()).filter(|find| find.len() <= MAX_LINKED_BYTES);
    let find = find.unwrap_or_default();
    if reply.total > 0 && reply.count.is_none() && !reply.has_results() {
        results.emptiness = Some(format!("The stages leave no {} of these jobs.", stages.result().noun()));
    }
    if !lists_jobs {
        results.answer = Answer::new(&reply, refiner, &find);
        results.next = reply.next.as_ref().filter(|_| reply.rows.is_some()).map(|cursor| next("cursor", cursor));
    } else if lists_runs {
        results.runs = RunEntry::list(snapshot, &jobs, parameters.skip, RUNS_PER_PAGE)?;
        results.total += &format!(" in {}", count(statistics.runs, "run"));
        let skip = parameters.skip.saturating_add(RUNS_PER_PAGE);
        results.next = ((skip as u64) < statistics.runs).then(|| next("skip", &skip.to_string()));
    } else {
        results.hits = reply.hits.iter().map(|hit| HitEntry::new(snapshot, hit, &find)).collect::<Result<_>>()?;
        results.next = reply.next.as_ref().map(|cursor| next("cursor", cursor));
    }
    if is_linkable {
        results.views = views(&refiner.query.filter.to_string(), lists_jobs.then_some(lists_runs));
        results.actions = actions(read);
    }
    if let Some(period) = period(&statistics).filter(|_| is_linkable) {
        let step = stages
            .grouping()
            .and_then(|grouping| grouping.period())
            .map(|(_, seconds)| SignedDuration::from_secs(seconds));
        if results.answer.chart.is_none() {
            results.histogram = Some(Histogram::new(snapshot, &jobs, period, step, refiner)?);
        }
        results.facets = Some(Facets::new(snapshot, &jobs, reply.total, refiner)?);
        if !is_blank
            && lists_jobs
            && stages.job_order().is_some()
            && parameters.cursor.is_empty()
            && parameters.skip == 0
        {
            results.grid = grid(service, snapshot, &jobs, refiner, [matrix, rows, columns])?;
            if let Some(grid) = &mut results.grid {
                grid.kept = vec![("q", read.to_owned()), ("view", view.to_owned())];
            }
        }
    }
    let examples = EXAMPLES.into_iter().filter(|_| is_blank).map(|query| (query, links::search(query))).collect();
    let mut search_box = SearchBox::new(text, refiner, &reply.warnings);
    search_box.view = &parameters.view;
    Ok(Page::new(TAB, title, &Search { search_box, examples, results: Some(results) }))
}

/// Builds the grid of failure rates for a query's matches. The rates are out of the jobs that pass the query's filters
/// on place and time.
pub(crate) fn grid(
    service: &Service,
    snapshot: &Snapshot<'_>,
    matched: &JobSet,
    refiner: &Refiner,
    [matrix, rows, columns]: [&str; 3],
) -> Result<Option<Grid>> {
    let filter = service.expand_saved(&refiner.query.filter)?;
    let names_a_run = |part: &&Expr| matches!(part, Expr::Filter(filter) if matches!(filter.field(), Field::Run | Field::Pr | Field::Sha));
    let scope = Expr::and(filter.conjuncts().iter().filter(names_a_run).cloned().chain([filter.scope()]));
    let all = select(snapshot, &scope, Timestamp::now(), service.deadline())?.or(matched);
    let population = &Population { all, matched: Some(matched.clone()) };
    let mut families = families(snapshot, population)?;
    let matches: u64 = families.iter().map(|family| family.matches).sum();
    families.retain(|family| family.size > 1);
    families.truncate(MATRICES_OFFERED);
    for family in families.iter().filter(|family| family.name == matrix).chain(&families) {
        if let Some(mut grid) = Grid::new(snapshot, &GridSpec { family, population, axes: [rows, columns], refiner })? {
            let label = |other: &Family| format!("{} ({})", other.name, other.matches);
            grid.families = Choice::list(families.iter().map(|other| (other.name.clone(), label(other))), &family.name);
            grid.is_minor = matrix.is_empty() && family.matches * 5 < matches;
            return Ok(Some(grid));
        }
    }
    Ok(None)
}

/// Returns the links to the views of a filter. `lists_runs` is `None` if the page lists neither jobs nor runs.
fn views(filter: &str, lists_runs: Option<bool>) -> Vec<(&'static str, String, bool)> {
    vec![
        ("Jobs", links::with_query("/", &[("q", filter), ("view", "jobs")]), lists_runs == Some(false)),
        ("Runs", links::with_query("/", &[("q", filter), ("view", "runs")]), lists_runs == Some(true)),
        ("Failures", links::with_query("/failures", &[("q", filter)]), false),
    ]
}

fn actions(query: &str) -> Vec<(&'static str, String)> {
    let download = |format| links::with_query("/api/v1/export", &[("q", query), ("format", format)]);
    vec![
        ("Save query", links::with_query("/saved/edit", &[("q", query)])),
        ("CSV", download("csv")),
        ("JSON Lines", download("jsonl")),
    ]
}

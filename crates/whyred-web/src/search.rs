//! Renders `/`, the search page, with its results, facets and charts.

use askama::Template;
use http::StatusCode;
use jiff::SignedDuration;
use serde::Deserialize;
use whyred_query::{Expr, Query, RowKind, Stage, Stages};
use whyred_service::wording::count;
use whyred_service::{Result, SearchReply, SearchRequest, ServiceError, links};
use whyred_store::{JobQuery, JobSet, Snapshot, Statistics};

use crate::answer::Answer;
use crate::chart::{Histogram, period, span, undated_note};
use crate::facets::Facets;
use crate::grid::Grid;
use crate::hits::{HitEntry, RunEntry};
use crate::page::View;
use crate::refiner::Refiner;
use crate::search_box::SearchBox;
use crate::{Outcome, Page, Visit, pasted_address, welcome};

const TAB: &str = "Search";
const LINES_PER_HIT: usize = 3;
const ROWS_PER_PAGE: usize = 100;
const RUNS_PER_PAGE: usize = 20;
/// Each link into a log repeats the text to highlight, so longer text is left out.
const MAX_HIGHLIGHTED_BYTES: usize = 2000;
/// Longer text counts as a paste even if it is one line.
const MAX_TYPED_BYTES: usize = 200;
const EXAMPLES: [&str; 4] = ["is:failure since:7d", "is:flaky", "no space left", "is:failure | rate by matrix"];

/// The query string of the search page. `matrix`, `rows` and `columns` choose the grid.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    q: String,
    /// Set in a link that narrows a long query. The page's script removes it when it adds that query.
    within: String,
    /// The kind of results to list: `jobs` or `runs`.
    view: String,
    cursor: String,
    /// The number of runs to skip.
    skip: usize,
    /// `all` waits for the total, however long counting takes. `later` does not count beyond the page.
    count: String,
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
    /// The size of the result, in words.
    total: String,
    /// A second count that the total needs beside it.
    detail: Option<String>,
    took_ms: f64,
    /// The link to this page with its total and its charts, if counting was stopped to show the results at once.
    counted: Option<String>,
    /// The sentence that says how many of the jobs have no date, if any has none.
    undated: Option<String>,
    views: Vec<View>,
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

/// A query that has been run, with all that the parts of its page are built from.
struct Searched<'a> {
    visit: Visit<'a>,
    snapshot: &'a Snapshot<'a>,
    parameters: &'a Parameters,
    /// The query as it was typed.
    text: &'a str,
    lists_runs: bool,
    reply: SearchReply,
    /// All jobs that match the query's filter.
    jobs: JobSet,
    statistics: Statistics,
    refiner: Refiner,
}

/// Answers the search box: with the run that a pasted address names, or else with the results of the query.
pub fn answer(visit: Visit<'_>, parameters: &Parameters) -> Result<Outcome> {
    if !parameters.within.is_empty() {
        let why = "this link narrows a query that is too long for an address, so it only works on that query's page, \
                   with scripts on";
        return Err(ServiceError::Invalid(why.to_owned()));
    }
    Ok(match pasted_address::link(visit.service, &parameters.q, visit.may.fetch_runs)? {
        Some(link) => Outcome::GoTo(link),
        None => Outcome::Show(pasted_address::with_note(page(visit, parameters)?, &parameters.q)),
    })
}

/// Runs the query and renders its results. A blank query lists the newest runs.
fn page(visit: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let service = visit.service;
    let text = &parameters.q.replace("\r\n", "\n");
    let is_blank = text.trim().is_empty();
    let snapshot = &service.snapshot_for_text(text)?;
    if is_blank && !snapshot.any(&JobQuery::ALL)? {
        return welcome::page(visit);
    }
    let title = if is_blank { TAB } else { text };
    let parsed = text.contains('|').then(|| service.parse(text).ok()).flatten();
    let stages = parsed.map(|parsed| parsed.query.stages).unwrap_or_default();
    let wants_runs = parameters.view == "runs" || (is_blank && parameters.view.is_empty());
    // Runs are those of all matching jobs, so they cannot stand for a result that stages have narrowed or turned into rows.
    let lists_runs = wants_runs && stages.job_order().is_some();
    let lists_rows = stages.result().is_part_of_job();
    let request = SearchRequest {
        q: text.clone(),
        limit: if lists_rows { stages.limit().or(Some(ROWS_PER_PAGE)) } else { lists_runs.then_some(0) },
        max_matches: Some(LINES_PER_HIT),
        cursor: Some(parameters.cursor.clone()),
        total_within_ms: match parameters.count.as_str() {
            _ if lists_runs => None,
            "all" => None,
            "later" => Some(0),
            _ => Some(SearchRequest::BRIEF_COUNT_MS),
        },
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
    let Parameters { view, matrix, rows, columns, .. } = parameters;
    let kept =
        [("view", if lists_runs { "runs" } else { view }), ("matrix", matrix), ("rows", rows), ("columns", columns)];
    let refiner =
        Refiner::new("/", reply.query.typed().clone(), kept.map(|(name, value)| (name, value.to_owned())).into());
    let statistics = snapshot.statistics(&jobs)?;
    let searched = Searched { visit, snapshot, parameters, text, lists_runs, reply, jobs, statistics, refiner };
    let mut search_box = SearchBox::new(text, &searched.refiner, &searched.reply.warnings);
    search_box.kept = vec![("view", view.clone())];
    let examples = EXAMPLES.into_iter().filter(|_| is_blank).map(|query| (query, links::search(query))).collect();
    let search = Search { search_box, examples, results: Some(searched.results()?) };
    Ok(Page::new(TAB, title, &search).refined_by(&searched.refiner))
}

impl Searched<'_> {
    fn stages(&self) -> &Stages {
        &self.refiner.query.stages
    }

    fn results(&self) -> Result<Results> {
        let reply = &self.reply;
        let (total, detail) = self.totals()?;
        let mut results = Results {
            total,
            detail,
            took_ms: reply.took_ms,
            views: self.views(),
            actions: self.actions(),
            ..Results::default()
        };
        if reply.total > 0 && reply.count.is_none() && !reply.has_results() {
            results.emptiness = Some(format!("The stages leave no {} of these jobs.", self.stages().result().noun()));
        }
        let filter = self.visit.service.expand_saved(&self.refiner.query.filter)?;
        self.add_entries(&mut results, &filter)?;
        if reply.is_uncounted() {
            results.counted = Some(self.link_with(&[("cursor", &self.parameters.cursor), ("count", "all")]));
            return Ok(results);
        }
        results.undated = undated_note(self.snapshot, &self.jobs)?;
        // The charts and the facets count all matching jobs, which would contradict a result that has only some.
        if !self.stages().narrow_jobs() {
            self.add_charts(&mut results, &filter)?;
        }
        Ok(results)
    }

    /// Returns the size of the result and any second count, in words.
    fn totals(&self) -> Result<(String, Option<String>)> {
        let reply = &self.reply;
        let sized = |size: u64, noun: &str, is_partial: bool| {
            format!("{}{}", if is_partial { "At least " } else { "" }, count(size, noun))
        };
        let jobs = sized(reply.total, "job", !reply.total_exact);
        let groups = reply.groups.as_ref().filter(|_| self.stages().grouping().is_some_and(|own| !own.keys.is_empty()));
        let groups = groups.map(|groups| count(groups.len() as u64, "group"));
        if !self.stages().narrow_jobs() {
            let lists_runs = self.lists_runs && self.stages().result() == RowKind::Jobs;
            let runs = if lists_runs { format!(" in {}", count(self.statistics.runs, "run")) } else { String::new() };
            return Ok((jobs + &runs, groups));
        }
        let before_stages = Some(format!("from {} before the stages", jobs.to_lowercase()));
        let total = match self.stages().result() {
            RowKind::Groups => groups.unwrap_or_else(|| "Figures".to_owned()),
            RowKind::Count => sized(reply.count.unwrap_or_default(), self.stages().counted().noun(), reply.partial),
            kind @ (RowKind::Jobs | RowKind::Lines | RowKind::Steps | RowKind::Tests) => {
                let (rows, is_partial) = self.count_rows()?;
                sized(rows, kind.noun(), is_partial)
            }
        };
        Ok((total, before_stages))
    }

    /// Counts the rows of the result on all of its pages. Also returns true if there may be more.
    fn count_rows(&self) -> Result<(u64, bool)> {
        let reply = &self.reply;
        if reply.is_uncounted() || (reply.next.is_none() && self.parameters.cursor.is_empty()) {
            return Ok((reply.rows.as_ref().map_or(reply.hits.len(), Vec::len) as u64, !reply.total_exact));
        }
        let stages = self.stages().prefix(self.stages().len(), Some(Stage::Count));
        let q = Query { filter: self.refiner.query.filter.clone(), stages }.to_string();
        let request = SearchRequest { q, limit: Some(0), strict: true, ..SearchRequest::default() };
        let (counted, _) = self.visit.service.search_in(self.snapshot, &request)?;
        Ok((counted.count.unwrap_or_default(), counted.partial))
    }

    /// Adds one page of jobs, of runs or of the stages' result, with the link to the next page.
    fn add_entries(&self, results: &mut Results, filter: &Expr) -> Result<()> {
        let Self { snapshot, reply, parameters, .. } = self;
        let terms = filter.positive_leaves().into_iter().filter(|leaf| matches!(leaf, Expr::Text(_)));
        let find = Some(Expr::or(terms.cloned()).to_string()).filter(|find| find.len() <= MAX_HIGHLIGHTED_BYTES);
        let find = &find.unwrap_or_default();
        let next = |name, value: &str| self.link_with(&[(name, value)]);
        if self.stages().result() != RowKind::Jobs {
            results.answer = Answer::new(reply, &self.refiner, find);
            results.next = reply.next.as_ref().filter(|_| reply.rows.is_some()).map(|cursor| next("cursor", cursor));
        } else if self.lists_runs {
            results.runs = RunEntry::list(snapshot, &self.jobs, parameters.skip, RUNS_PER_PAGE)?;
            let skip = parameters.skip.saturating_add(RUNS_PER_PAGE);
            results.next = ((skip as u64) < self.statistics.runs).then(|| next("skip", &skip.to_string()));
        } else {
            results.hits = reply.hits.iter().map(|hit| HitEntry::new(snapshot, hit, find)).collect::<Result<_>>()?;
            results.next = reply.next.as_ref().map(|cursor| next("cursor", cursor));
        }
        Ok(())
    }

    /// Returns the link to this search with these further parameters.
    fn link_with(&self, parameters: &[(&str, &str)]) -> String {
        let kept = self.refiner.kept.iter().map(|(name, value)| (*name, value.as_str()));
        // A cursor belongs to the text as it was typed, which may have been read as literal text or as a paste.
        let all = [("q", self.text)].into_iter().chain(parameters.iter().copied()).chain(kept);
        links::with_query("/", &Vec::from_iter(all))
    }

    /// Adds the histogram, the facets and the grid of the matching jobs.
    fn add_charts(&self, results: &mut Results, filter: &Expr) -> Result<()> {
        let Self { snapshot, jobs, refiner, parameters, .. } = self;
        let step = self.stages().grouping().and_then(|grouping| grouping.period());
        let step = step.map(|(_, seconds)| SignedDuration::from_secs(seconds));
        let period = if step.is_some() { span(&self.statistics) } else { period(&self.statistics, filter) };
        let Some(period) = period else { return Ok(()) };
        if results.answer.chart.is_none() {
            results.histogram = Some(Histogram::new(snapshot, jobs, period, step, refiner)?);
        }
        results.facets = Some(Facets::new(snapshot, jobs, self.reply.total, refiner)?);
        let text = self.text.trim();
        let is_first_page = parameters.cursor.is_empty() && parameters.skip == 0;
        let lists_all_jobs = self.stages().result() == RowKind::Jobs && self.stages().job_order().is_some();
        if text.is_empty() || !is_first_page || !lists_all_jobs {
            return Ok(());
        }
        let Parameters { view, matrix, rows, columns, .. } = parameters;
        results.grid = Grid::of_query(self.visit.service, snapshot, jobs, refiner, [matrix, rows, columns])?;
        if let Some(grid) = &mut results.grid {
            grid.kept = vec![("q", self.text.to_owned()), ("view", view.clone())];
            grid.is_folded |= matrix.is_empty() && (text.contains('\n') || text.len() > MAX_TYPED_BYTES);
        }
        Ok(())
    }

    /// Returns the links to the views of the query's filter.
    fn views(&self) -> Vec<View> {
        let filter = &self.refiner.query.filter.to_string();
        let lists_jobs = self.stages().result() == RowKind::Jobs;
        let view = |name| links::with_query("/", &[("q", filter), ("view", name)]);
        vec![
            View::new("Jobs", view("jobs"), lists_jobs && !self.lists_runs),
            View::new("Runs", view("runs"), lists_jobs && self.lists_runs),
            View::new("Failures", links::with_query("/failures", &[("q", filter)]), false),
        ]
    }

    fn actions(&self) -> Vec<(&'static str, String)> {
        let query = self.reply.query.as_str();
        let download = |format| links::with_query("/download", &[("q", query), ("format", format)]);
        let save = self.visit.may.edit_saved.then(|| ("Save query", links::with_query("/saved/edit", &[("q", query)])));
        save.into_iter().chain([("CSV", download("csv")), ("JSON Lines", download("jsonl"))]).collect()
    }
}

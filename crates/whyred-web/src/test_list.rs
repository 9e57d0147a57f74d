//! Renders `/tests`, the ranked list of tests.

use askama::Template;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use whyred_model::TestState;
use whyred_query::{Expr, Query, UNDATED_COLUMN};
use whyred_service::wording::{count, sanitized, test_facts, test_rank};
use whyred_service::{Result, Service, TestOrder, TestsReply, TestsRequest, links};
use whyred_store::{JobQuery, matching};
use whyred_triage::TestRecord;

use crate::chart::{Trend, note_on_undated};
use crate::page::{Choice, View};
use crate::refiner::Refiner;
use crate::search_box::SearchBox;
use crate::{Page, Visit};

pub(crate) const TAB: &str = "Tests";
const PATH: &str = "/tests";
const FIRST_LIMIT: usize = 30;
/// The label of each ranking, and its value of the parameter `sort`.
const RANKINGS: [(&str, &str, TestOrder); 3] = [
    ("Failures", "", TestOrder::Failed),
    ("Flips", "flips", TestOrder::Flips),
    ("Duration", "duration", TestOrder::Duration),
];

/// The query string of the page. A form sends a choice that was not made as empty text.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    q: String,
    limit: Option<usize>,
    sort: String,
    state: String,
    name: String,
}

/// The page that ranks tests.
#[derive(Template)]
#[template(path = "test_list.html")]
struct TestList<'a> {
    search_box: SearchBox<'a>,
    /// None if the query was refused.
    ranking: Option<Ranking<'a>>,
    /// The sentence that says how many of the jobs have no date, if any has none.
    undated: Option<String>,
}

struct Ranking<'a> {
    parameters: &'a Parameters,
    total: String,
    has_results: bool,
    states: Vec<Choice>,
    rankings: Vec<View>,
    downloads: Vec<(&'static str, String)>,
    entries: Vec<Entry>,
    more: Option<String>,
}

struct Entry {
    name: String,
    link: String,
    state: TestState,
    /// The figure by which the test is ranked, and its unit.
    rank: (String, String),
    facts: Vec<String>,
    trend: Trend,
}

/// Renders the ranked tests of the jobs that match a query.
pub fn page(Visit { service, .. }: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let text = parameters.q.as_str();
    let limit =
        parameters.limit.or_else(|| service.parse(text).ok()?.query.stages.limit()).unwrap_or(FIRST_LIMIT).max(1);
    let request = TestsRequest {
        q: text.to_owned(),
        limit: Some(limit),
        sort: RANKINGS.iter().find(|(_, name, _)| *name == parameters.sort).map(|&(.., order)| order),
        state: TestState::ALL.iter().copied().find(|state| state.name() == parameters.state),
        name: Some(parameters.name.trim().to_owned()),
    };
    Ok(match service.tests(&request) {
        Ok(reply) => {
            let refiner = Refiner::new(PATH, reply.query.typed().clone(), parameters.choices(&parameters.sort));
            let search_box = SearchBox::new(text, &refiner, &reply.warnings);
            let ranking = Some(Ranking::new(parameters, &request, &reply));
            Page::new(
                TAB,
                TAB,
                &TestList { search_box, ranking, undated: undated_note_of_query(service, reply.query.typed())? },
            )
        }
        Err(error) => {
            let page = TestList { search_box: SearchBox::refused(PATH, text, error)?, ranking: None, undated: None };
            Page::new(TAB, TAB, &page).with_status(StatusCode::BAD_REQUEST)
        }
    })
}

impl Parameters {
    /// Returns the parameters that links keep, with this value for `sort`.
    fn choices(&self, sort: &str) -> Vec<(&'static str, String)> {
        vec![("sort", sort.to_owned()), ("state", self.state.clone()), ("name", self.name.clone())]
    }

    fn link(&self, path: &str, sort: &str, added: (&str, &str)) -> String {
        let choices = self.choices(sort);
        let choices = choices.iter().map(|(name, value)| (*name, value.as_str()));
        links::with_query(path, &Vec::from_iter([("q", self.q.as_str())].into_iter().chain(choices).chain([added])))
    }
}

impl<'a> Ranking<'a> {
    fn new(parameters: &'a Parameters, request: &TestsRequest, reply: &TestsReply) -> Self {
        let order = request.sort.unwrap_or_default();
        let period = reply.period.unwrap_or_default().map(|time| time.as_second());
        let entry = |test: &TestRecord| Entry {
            name: sanitized(&test.name).into_owned(),
            link: links::test(&test.name, &within_repo(reply.query.typed(), test)),
            state: test.state,
            rank: test_rank(test, order),
            facts: test_facts(test).iter().map(|fact| sanitized(fact).into_owned()).collect(),
            trend: Trend::of_counts(&test.trend, period),
        };
        let states = TestState::ALL.iter().map(|state| (state.to_string(), state.to_string()));
        let download = |format| parameters.link("/download/tests", &parameters.sort, ("format", format));
        let longer = reply.tests.len().saturating_mul(3).to_string();
        Self {
            parameters,
            total: count(reply.total, "test"),
            has_results: reply.period.is_some(),
            states: Choice::list([(String::new(), "any".to_owned())].into_iter().chain(states), &parameters.state),
            rankings: RANKINGS
                .map(|(label, sort, own)| View::new(label, parameters.link(PATH, sort, ("", "")), own == order))
                .into(),
            downloads: vec![("CSV", download("csv")), ("JSON Lines", download("jsonl"))],
            entries: reply.tests.iter().map(entry).collect(),
            more: (reply.total > reply.tests.len() as u64)
                .then(|| parameters.link(PATH, &parameters.sort, ("limit", &longer))),
        }
    }
}

/// Says how many of the query's jobs have no date. It searches only those.
fn undated_note_of_query(service: &Service, query: &Query) -> Result<Option<String>> {
    let (snapshot, filter) = (&service.snapshot()?, &service.expand_saved(&query.filter)?);
    let undated = matching(snapshot, filter, JobQuery::has(UNDATED_COLUMN), Timestamp::now(), service.deadline())?;
    Ok(note_on_undated(undated.jobs.len()))
}

/// Returns the query's filter, narrowed to the repository of a test.
fn within_repo(query: &Query, test: &TestRecord) -> String {
    let filters = query.filter.conjuncts();
    let repo = links::in_repo(test.repo.as_deref()).filter(|repo| !filters.contains(repo));
    Expr::and(filters.iter().cloned().chain(repo)).to_string()
}

//! The web pages: each is a function from its parameters to HTML, by a template in `templates/`.

pub(crate) mod assets;
mod census;
mod chart;
pub(crate) mod completion;
mod facets;
pub(crate) mod failures;
mod grid;
mod groups;
pub(crate) mod history;
mod hits;
mod html;
pub(crate) mod job;
mod log_line;
pub(crate) mod login;
pub(crate) mod run;
pub(crate) mod saved;
pub(crate) mod search;
mod search_box;
pub(crate) mod status;

use askama::Template;
use axum::http::StatusCode;

use self::html::Html;
use crate::Problem;

const TABS: [(&str, &str); 5] =
    [("Search", "/"), ("Failures", "/failures"), ("History", "/history"), ("Saved", "/saved"), ("Status", "/status")];

pub(crate) struct Page {
    pub(crate) status: StatusCode,
    title: String,
    /// The name of its tab, if it has one.
    tab: &'static str,
    body: Html,
    /// Why the page may lack jobs. They are shown above its body.
    warnings: Vec<Html>,
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: &'a Page,
    is_demo: bool,
    is_signed_in: bool,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    problem: &'a Problem,
}

/// An entry of a `<select>`.
struct Choice {
    value: String,
    label: String,
    is_chosen: bool,
}

impl Page {
    fn new(tab: &'static str, title: &str, body: &impl Template) -> Self {
        let title = crate::wording::shortened(&crate::wording::harmless(title), 80);
        Self { status: StatusCode::OK, title, tab, body: Html::of(body), warnings: Vec::new() }
    }

    fn with_warnings(self, warnings: impl IntoIterator<Item = String>) -> Self {
        Self { warnings: warnings.into_iter().map(|warning| Html::message(&warning)).collect(), ..self }
    }

    pub(crate) fn of_problem(problem: &Problem) -> Self {
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { status, ..Self::new("", &problem.title, &ProblemPage { problem }) }
    }

    pub(crate) fn into_html(self, is_demo: bool, is_signed_in: bool) -> String {
        Html::of(&Layout { page: &self, is_demo, is_signed_in }).into()
    }
}

impl Choice {
    /// `entries` are values with their labels.
    fn list(entries: impl IntoIterator<Item = (String, String)>, chosen: &str) -> Vec<Self> {
        entries.into_iter().map(|(value, label)| Self { is_chosen: value == chosen, value, label }).collect()
    }
}

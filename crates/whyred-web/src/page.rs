//! Wraps the body of a page in the common layout.

use askama::Template;
use http::StatusCode;

use crate::assets;
use crate::html::Html;

const TABS: [(&str, &str); 6] = [
    ("Search", "/"),
    ("Failures", "/failures"),
    ("Tests", "/tests"),
    ("History", "/history"),
    ("Saved", "/saved"),
    ("Status", "/status"),
];

/// A rendered body with its title and HTTP status. [`Self::into_html`] adds the layout.
pub struct Page {
    status: StatusCode,
    title: String,
    /// The name of the page's tab, or empty if it has none.
    tab: &'static str,
    body: Html,
    /// The reasons why the page may lack jobs, which are shown above its body.
    warnings: Vec<Html>,
}

/// The HTML document around a page's body.
#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: &'a Page,
    is_demo: bool,
    is_signed_in: bool,
}

/// The body of an error page.
#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    title: &'a str,
    detail: &'a str,
}

/// An entry of a `<select>`.
pub(crate) struct Choice {
    pub(crate) value: String,
    pub(crate) label: String,
    pub(crate) is_chosen: bool,
}

impl Page {
    pub(crate) fn new(tab: &'static str, title: &str, body: &impl Template) -> Self {
        let title = whyred_service::wording::shortened(&whyred_service::wording::sanitized(title), 80);
        Self { status: StatusCode::OK, title, tab, body: Html::of(body), warnings: Vec::new() }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings.into_iter().map(|warning| Html::message(&warning)));
        self
    }

    /// Builds the page for a request that failed.
    pub fn of_problem(status: StatusCode, title: &str, detail: &str) -> Self {
        Self { status, ..Self::new("", title, &ProblemPage { title, detail }) }
    }

    /// Renders the complete HTML document.
    pub fn into_html(self, is_demo: bool, is_signed_in: bool) -> String {
        Html::of(&Layout { page: &self, is_demo, is_signed_in }).into()
    }
}

impl Choice {
    /// Builds the choices from pairs of value and label, and selects the one whose value is `chosen`.
    pub(crate) fn list(entries: impl IntoIterator<Item = (String, String)>, chosen: &str) -> Vec<Self> {
        entries.into_iter().map(|(value, label)| Self { is_chosen: value == chosen, value, label }).collect()
    }
}

//! Wraps the body of a page in the common layout.

use askama::Template;
use http::StatusCode;

use crate::assets;
use crate::html::Html;
use crate::refiner::Refiner;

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
    /// The filter that the page's links leave out because of its length. See [`Refiner`].
    long_filter: Option<String>,
}

/// The response to a request that may lead on to another page.
pub enum Outcome {
    /// The browser is redirected to this URL.
    GoTo(String),
    Show(Page),
}

/// What the layout shows around every page.
#[derive(Default)]
pub struct Frame {
    /// True if the store holds sample data.
    pub is_demo: bool,
    pub is_signed_in: bool,
    /// The link to the sign-in form, if signing in can give the visitor more.
    pub sign_in: Option<String>,
}

/// The HTML document around a page's body.
#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: &'a Page,
    frame: &'a Frame,
}

/// The body of a page that reports an error or a finished action.
#[derive(Template)]
#[template(path = "message.html")]
struct MessagePage<'a> {
    title: &'a str,
    detail: &'a str,
}

/// One of several links that switch between views of a page.
pub(crate) struct View {
    pub(crate) label: String,
    pub(crate) link: String,
    pub(crate) is_current: bool,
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
        Self { status: StatusCode::OK, title, tab, body: Html::of(body), warnings: Vec::new(), long_filter: None }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub(crate) fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings.into_iter().map(|warning| Html::message(&warning)));
        self
    }

    /// Adds what the links of this refiner need in order to work.
    pub(crate) fn refined_by(self, refiner: &Refiner) -> Self {
        Self { long_filter: refiner.long_filter(), ..self }
    }

    /// Builds a page that has only a title and a message.
    pub fn of_message(title: &str, detail: &str) -> Self {
        Self::new("", title, &MessagePage { title, detail })
    }

    /// Renders the complete HTML document.
    pub fn into_html(self, frame: &Frame) -> String {
        Html::of(&Layout { page: &self, frame }).into()
    }
}

impl View {
    pub(crate) fn new(label: &str, link: String, is_current: bool) -> Self {
        Self { label: label.to_owned(), link, is_current }
    }
}

impl Choice {
    /// Builds the choices from pairs of value and label, and selects the one whose value is `chosen`.
    pub(crate) fn list(entries: impl IntoIterator<Item = (String, String)>, chosen: &str) -> Vec<Self> {
        entries.into_iter().map(|(value, label)| Self { is_chosen: value == chosen, value, label }).collect()
    }
}

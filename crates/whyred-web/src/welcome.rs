//! Renders the welcome page, which an empty store shows in place of results.

use askama::Template;
use whyred_query::Expr;
use whyred_service::Result;

use crate::{Page, Visit};

/// The page that explains how to add the first logs.
#[derive(Template)]
#[template(path = "welcome.html")]
struct Welcome {
    may_add_logs: bool,
    /// The repositories that the visitor's token is limited to, if it is.
    repos: Option<String>,
}

pub(crate) fn page(Visit { service, may, .. }: Visit<'_>) -> Result<Page> {
    let repos = service.repos().is_limited().then(|| service.repos().to_string());
    let page = Page::new("Search", "Nothing is stored yet", &Welcome { may_add_logs: may.add_logs, repos });
    Ok(page.with_warnings(service.source_warnings(&Expr::and([]))?))
}

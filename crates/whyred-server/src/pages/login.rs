//! The form that asks for a token.

use askama::Template;
use axum::http::StatusCode;

use super::Page;
use super::html::Html;

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    fault: Option<&'a str>,
}

/// `next` is where it leads.
pub(crate) fn page(status: StatusCode, next: &str, fault: Option<&str>) -> Page {
    Page { status, ..Page::new("", "Sign in", &Login { next, fault }) }
}

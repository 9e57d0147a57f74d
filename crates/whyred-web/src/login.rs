//! Renders the form that asks for a token.

use askama::Template;
use http::StatusCode;

use crate::Page;
use crate::html::Html;

/// The sign-in form.
#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    next: &'a str,
    problem: Option<&'a str>,
}

/// Renders the sign-in form. `next` is the URL to go to afterwards, and `problem` says why the last try failed.
pub fn page(status: StatusCode, next: &str, problem: Option<&str>) -> Page {
    Page::new("", "Sign in", &Login { next, problem }).with_status(status)
}

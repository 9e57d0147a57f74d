//! Renders the welcome page, which an empty store shows in place of results.

use askama::Template;

use crate::Page;

/// The page that explains how to add the first logs.
#[derive(Template)]
#[template(path = "welcome.html")]
struct Welcome;

pub(crate) fn page() -> Page {
    Page::new("Search", "Nothing is stored yet", &Welcome)
}

//! Renders the search box, with the parts of its query and any error in it.

use askama::Template;
use whyred_query::{Expr, Query, Stages};
use whyred_service::ServiceError;

use crate::html::Html;
use crate::refiner::Refiner;

/// The search box, with the query's parts, warnings and error.
#[derive(Template)]
#[template(path = "search_box.html")]
pub(crate) struct SearchBox<'a> {
    /// The path that the form submits to.
    action: &'static str,
    text: &'a str,
    /// Whether the page lists jobs or runs, if that was chosen.
    pub(crate) view: &'a str,
    problem: Option<QueryProblem>,
    /// The parts of the query as it was read, each with the link that drops it.
    parts: Vec<(String, String)>,
    warnings: Vec<Html>,
}

/// An error in a query, with its place in the text.
pub(crate) struct QueryProblem {
    pub(crate) message: Html,
    /// The text before the error, the wrong text, and the rest.
    pub(crate) pieces: [String; 3],
}

const MAX_PARTS: usize = 30;

impl<'a> SearchBox<'a> {
    pub(crate) fn new(text: &'a str, refiner: &Refiner, warnings: &[String]) -> Self {
        let Query { filter, stages } = &refiner.query;
        let conjuncts = filter.conjuncts();
        let without = |index: usize| {
            let others = Expr::and([&conjuncts[..index], &conjuncts[index + 1..]].concat());
            (conjuncts[index].to_string(), refiner.link(others, stages.clone()))
        };
        let mut parts: Vec<_> = match conjuncts.len() {
            ..=MAX_PARTS => (0..conjuncts.len()).map(without).collect(),
            _ => vec![(filter.to_string(), refiner.link(Expr::and([]), stages.clone()))],
        };
        if *stages != Stages::default() {
            parts.push((stages.to_string().trim().to_owned(), refiner.link(filter.clone(), Stages::default())));
        }
        let warnings = warnings.iter().map(|warning| Html::message(warning)).collect();
        Self { action: refiner.path, text, view: "", problem: None, parts, warnings }
    }

    /// Builds the box for a query that was refused. Returns the error unchanged if the query did not cause it.
    pub(crate) fn refused(action: &'static str, text: &'a str, error: ServiceError) -> Result<Self, ServiceError> {
        let problem = Some(QueryProblem::of(text, error)?);
        Ok(Self { action, text, view: "", problem, parts: Vec::new(), warnings: Vec::new() })
    }
}

impl QueryProblem {
    /// Locates an error in the query's text. Returns the error unchanged if the query did not cause it.
    pub(crate) fn of(text: &str, error: ServiceError) -> Result<Self, ServiceError> {
        let (message, span) = match error {
            ServiceError::Query(error) => {
                let span = text.find(&error.line).map(|start| start + error.span.start..start + error.span.end);
                (error.message, span)
            }
            ServiceError::Invalid(message) => (message, None),
            other => return Err(other),
        };
        let span = span.unwrap_or_default();
        let pieces = [&text[..span.start], &text[span.clone()], &text[span.end..]].map(str::to_owned);
        Ok(Self { message: Html::message(&message), pieces })
    }
}

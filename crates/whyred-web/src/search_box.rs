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
    /// The page's other parameters, which a new search keeps.
    pub(crate) kept: Vec<(&'static str, String)>,
    problem: Option<QueryProblem>,
    /// The parts of the query as it was read.
    parts: Vec<Part>,
    /// The text terms of a paste, which are folded away.
    pasted: Vec<Part>,
    warnings: Vec<Html>,
}

/// An error in a query, with its place in the text.
pub(crate) struct QueryProblem {
    pub(crate) message: Html,
    /// The text before the error, the wrong text, and the rest.
    pub(crate) pieces: [String; 3],
}

/// One part of a query, with the link that drops it.
struct Part {
    text: String,
    without: Option<String>,
}

/// Each link that drops a part repeats all the others, so only this many parts get one.
const MAX_REMOVABLE_PARTS: usize = 30;
/// More text terms than this are folded away.
const MAX_TERMS_SHOWN: usize = 3;

impl<'a> SearchBox<'a> {
    pub(crate) fn new(text: &'a str, refiner: &Refiner, warnings: &[String]) -> Self {
        let Query { filter, stages } = &refiner.query;
        let conjuncts = filter.conjuncts();
        let is_text = |index: &usize| conjuncts[*index].leaves().iter().all(|leaf| matches!(leaf, Expr::Text(_)));
        let is_paste = (0..conjuncts.len()).filter(is_text).count() > MAX_TERMS_SHOWN;
        let (pasted, shown): (Vec<usize>, Vec<usize>) =
            (0..conjuncts.len()).partition(|index| is_paste && is_text(index));
        let parts_at = |indexes: &[usize], are_removable: bool| {
            let without = |index: usize| {
                refiner.link(Expr::and([&conjuncts[..index], &conjuncts[index + 1..]].concat()), stages.clone())
            };
            let are_removable = are_removable && indexes.len() <= MAX_REMOVABLE_PARTS;
            let part = |&index: &usize| Part {
                text: conjuncts[index].to_string(),
                without: are_removable.then(|| without(index)),
            };
            Vec::from_iter(indexes.iter().map(part))
        };
        let mut parts = parts_at(&shown, true);
        if *stages != Stages::default() {
            let without = Some(refiner.link(filter.clone(), Stages::default()));
            parts.push(Part { text: stages.to_string().trim().to_owned(), without });
        }
        Self {
            action: refiner.path,
            text,
            kept: refiner.kept.clone(),
            problem: None,
            parts,
            pasted: parts_at(&pasted, !refiner.is_long),
            warnings: warnings.iter().map(|warning| Html::message(warning)).collect(),
        }
    }

    /// Builds the box for a query that was refused. Returns the error unchanged if the query did not cause it.
    pub(crate) fn refused(action: &'static str, text: &'a str, error: ServiceError) -> Result<Self, ServiceError> {
        let problem = Some(QueryProblem::of(text, error)?);
        Ok(Self {
            action,
            text,
            kept: Vec::new(),
            problem,
            parts: Vec::new(),
            pasted: Vec::new(),
            warnings: Vec::new(),
        })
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

//! The box that a query is typed into, and the links that change one part of the query.

use askama::Template;
use whyred_query::{Expr, Field, Filter, Query, Stages};

use super::html::Html;
use crate::{ServiceError, links};

#[derive(Template)]
#[template(path = "search_box.html")]
pub(super) struct SearchBox<'a> {
    /// The page that it searches on.
    action: &'static str,
    text: &'a str,
    /// Whether the page lists jobs or runs, if that was chosen.
    pub(super) view: &'a str,
    fault: Option<Fault>,
    /// The parts of the query as it was read, each with the link that drops it.
    parts: Vec<(String, String)>,
    warnings: Vec<Html>,
}

pub(super) struct Fault {
    pub(super) message: Html,
    /// The text before the fault, the fault, and the rest.
    pub(super) pieces: [String; 3],
}

/// A query on a page.
#[derive(Clone)]
pub(super) struct Refiner {
    pub(super) query: Query,
    path: &'static str,
    /// The page's other parameters.
    kept: Vec<(&'static str, String)>,
}

const MAX_PARTS: usize = 30;

impl<'a> SearchBox<'a> {
    pub(super) fn new(text: &'a str, refiner: &Refiner, warnings: &[String]) -> Self {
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
        Self { action: refiner.path, text, view: "", fault: None, parts, warnings }
    }

    /// Gives the error back if it is not the query's fault.
    pub(super) fn refused(action: &'static str, text: &'a str, error: ServiceError) -> Result<Self, ServiceError> {
        let fault = Some(Fault::of(text, error)?);
        Ok(Self { action, text, view: "", fault, parts: Vec::new(), warnings: Vec::new() })
    }
}

impl Fault {
    pub(super) fn of(text: &str, error: ServiceError) -> Result<Self, ServiceError> {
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

impl Refiner {
    /// `read` is a query as a reply gives it.
    pub(super) fn new(path: &'static str, read: &str, kept: Vec<(&'static str, String)>) -> Self {
        let query = whyred_query::parse_accepted(read).map_or_else(|_| Query::literal(read), |parsed| parsed.query);
        Self { query, path, kept }
    }

    /// With these filters too.
    pub(super) fn and(&self, added: impl IntoIterator<Item = Expr>) -> String {
        let added: Vec<Expr> = added.into_iter().collect();
        let stays = |part: &&Expr| !added.contains(part);
        let kept: Vec<Expr> = self.query.filter.conjuncts().iter().filter(stays).cloned().collect();
        self.link(Expr::and([kept, added].concat()), self.query.stages.clone())
    }

    /// The same, for the jobs instead of their counts.
    pub(super) fn without_stages(&self) -> Self {
        Self { query: Query { filter: self.query.filter.clone(), stages: Stages::default() }, ..self.clone() }
    }

    fn link(&self, filter: Expr, stages: Stages) -> String {
        let query = Query { filter, stages }.to_string();
        let kept = self.kept.iter().map(|(name, value)| (*name, value.as_str()));
        links::with(self.path, &[("q", query.as_str())].into_iter().chain(kept).collect::<Vec<_>>())
    }
}

/// `field:value`, or for no value the jobs that lack the field.
pub(super) fn having(field: &Field, value: Option<&str>) -> Option<Expr> {
    let filter = Expr::Filter(Filter::equal_to(field, value.unwrap_or("*"))?);
    Some(if value.is_some() { filter } else { Expr::Not(Box::new(filter)) })
}

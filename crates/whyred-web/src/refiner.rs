//! Builds the links that change one part of a page's query.

use whyred_query::{Expr, Field, Filter, Query, Stages};
use whyred_service::links;

/// Builds links to variations of a page's query, keeping the page's other parameters.
#[derive(Clone)]
pub(crate) struct Refiner {
    pub(crate) query: Query,
    pub(crate) path: &'static str,
    /// The page's other parameters.
    kept: Vec<(&'static str, String)>,
}

impl Refiner {
    pub(crate) fn new(path: &'static str, query: Query, kept: Vec<(&'static str, String)>) -> Self {
        Self { query, path, kept }
    }

    /// Builds the refiner for a page about the jobs that have this value. Its links lead to the search page.
    pub(crate) fn of_value(field: &Field, value: &str) -> Self {
        let filter = Expr::and(having(field, Some(value)));
        Self::new("/", Query { filter, stages: Stages::default() }, Vec::new())
    }

    /// Returns the link to the query with these filters added.
    pub(crate) fn and(&self, added: impl IntoIterator<Item = Expr>) -> String {
        let added: Vec<Expr> = added.into_iter().collect();
        let stays = |part: &&Expr| !added.contains(part);
        let kept: Vec<Expr> = self.query.filter.conjuncts().iter().filter(stays).cloned().collect();
        self.link(Expr::and([kept, added].concat()), self.query.stages.clone())
    }

    pub(crate) fn link(&self, filter: Expr, stages: Stages) -> String {
        let query = Query { filter, stages }.to_string();
        let kept = self.kept.iter().map(|(name, value)| (*name, value.as_str()));
        links::with_query(self.path, &[("q", query.as_str())].into_iter().chain(kept).collect::<Vec<_>>())
    }
}

/// Returns the filter `field:value`. Without a value, the filter matches the jobs that lack the field.
pub(crate) fn having(field: &Field, value: Option<&str>) -> Option<Expr> {
    let filter = Expr::Filter(Filter::equal_to(field, value.unwrap_or("*"))?);
    Some(if value.is_some() { filter } else { Expr::Not(Box::new(filter)) })
}

//! Builds the links that change one part of a page's query.

use whyred_query::{Expr, Field, Filter, Query, Stages, parse};
use whyred_service::links;

/// A page has hundreds of links that narrow its query, and they do not repeat a filter that is longer than this.
const MAX_REPEATED_BYTES: usize = 2000;

/// Builds links to variations of a page's query, keeping the page's other parameters.
///
/// A link that narrows a long query has only the added parts, and the parameter `within`. The page holds the long filter
/// once, and its script puts the two together.
#[derive(Clone)]
pub(crate) struct Refiner {
    pub(crate) query: Query,
    pub(crate) path: &'static str,
    /// The page's other parameters.
    pub(crate) kept: Vec<(&'static str, String)>,
    pub(crate) is_long: bool,
}

impl Refiner {
    pub(crate) fn new(path: &'static str, query: Query, kept: Vec<(&'static str, String)>) -> Self {
        Self { is_long: query.filter.to_string().len() > MAX_REPEATED_BYTES, query, path, kept }
    }

    /// Builds the refiner for a page about the jobs of a filter. Its links lead to the search page.
    pub(crate) fn of_filter(filter: Expr) -> Self {
        Self::new("/", Query { filter, stages: Stages::default() }, Vec::new())
    }

    /// Returns the link to the query with these filters added.
    pub(crate) fn and(&self, added: impl IntoIterator<Item = Expr>) -> String {
        self.and_with_stages(added, self.query.stages.clone())
    }

    /// Returns the link to the query with these filters added, and with other stages.
    pub(crate) fn and_with_stages(&self, added: impl IntoIterator<Item = Expr>, stages: Stages) -> String {
        let own = if self.is_long { &[] } else { self.query.filter.conjuncts() };
        let mut parts = own.to_vec();
        for part in added {
            if !parts.contains(&part) {
                parts.push(part);
            }
        }
        self.link_with(Query { filter: Expr::and(parts), stages }, self.is_long)
    }

    /// Returns the link to another query.
    pub(crate) fn link(&self, filter: Expr, stages: Stages) -> String {
        self.link_with(Query { filter, stages }, false)
    }

    /// Returns the filter if narrowing links leave it out. Each of its parts has a line, as in a paste.
    pub(crate) fn long_filter(&self) -> Option<String> {
        self.is_long.then(|| Vec::from_iter(self.query.filter.conjuncts().iter().map(Expr::to_string)).join("\n"))
    }

    fn link_with(&self, query: Query, is_within: bool) -> String {
        let query = query.to_string();
        let own = [("q", query.as_str()), ("within", if is_within { "query" } else { "" })];
        let kept = self.kept.iter().map(|(name, value)| (*name, value.as_str()));
        links::with_query(self.path, &Vec::from_iter(own.into_iter().chain(kept)))
    }
}

/// Returns the filter for exactly the jobs that are counted under a value, or under no value. Returns None if a query
/// cannot spell the field or the value.
pub(crate) fn having(field: &Field, value: Option<&str>) -> Option<Expr> {
    match value {
        Some(value) => having_one_of(field, vec![value.to_owned()]),
        None => Some(Expr::Not(Box::new(having_any(field)?))),
    }
}

/// Does what [`having`] does, for the jobs that have any of these values.
pub(crate) fn having_one_of(field: &Field, values: Vec<String>) -> Option<Expr> {
    if_it_reads_back(Filter::exactly_one_of(field, values)?)
}

/// Returns the filter for the jobs that have the field.
pub(crate) fn having_any(field: &Field) -> Option<Expr> {
    if_it_reads_back(Filter::equal_to(field, "*")?)
}

/// Returns true if a part of a query is a filter on one of these fields.
pub(crate) fn is_filter_on(part: &Expr, fields: &[Field]) -> bool {
    matches!(part, Expr::Filter(filter) if fields.contains(filter.field()))
}

/// A line break or a terminal escape in a value would not survive being parsed, and the filter would find other jobs.
fn if_it_reads_back(filter: Filter) -> Option<Expr> {
    let filter = Expr::Filter(filter);
    parse(&filter.to_string()).is_ok_and(|parsed| parsed.query.filter == filter).then_some(filter)
}

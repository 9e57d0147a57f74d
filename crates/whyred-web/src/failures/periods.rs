//! Builds the control that limits a query to the last hours or days.

use whyred_query::{Expr, Field, parse};

use crate::page::View;
use crate::refiner::{Refiner, is_filter_on};

/// The label and the filter of each period.
const PERIODS: [(&str, &str); 5] = [
    ("24 hours", "since:1d"),
    ("7 days", "since:7d"),
    ("30 days", "since:30d"),
    ("90 days", "since:90d"),
    ("All time", ""),
];

/// Returns a link for each period, in which that period replaces the query's own filters on time.
pub(super) fn periods(refiner: &Refiner) -> Vec<View> {
    let parts = refiner.query.filter.conjuncts().iter().cloned();
    let (own, others): (Vec<Expr>, Vec<Expr>) = parts.partition(|part| is_filter_on(part, &[Field::Created]));
    let view = |(label, text): (&str, &str)| {
        let period = parse(text).expect("each period is a valid query").query.filter;
        let is_current = period.conjuncts() == own;
        let filter = Expr::and(others.iter().cloned().chain([period]));
        View::new(label, refiner.link(filter, refiner.query.stages.clone()), is_current)
    };
    PERIODS.map(view).into()
}

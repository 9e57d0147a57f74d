//! What a search is asked for.

use jiff::Timestamp;
use whyred_query::{Query, Term};

use super::order::Position;
use crate::deadline::Deadline;

/// Only this many of the first terms of a long paste have their lines looked up.
pub(super) const MAX_TERMS_SHOWN: usize = 50;

/// A query, and how much of its result to return.
pub struct Search<'a> {
    /// The query, with its saved queries replaced by their filters.
    pub query: &'a Query,
    /// The time that `since:` counts back from.
    pub now: Timestamp,
    pub deadline: Deadline<'a>,
    /// The most hits to return.
    pub limit: usize,
    /// Where the page before ended.
    pub after: Option<&'a Position>,
    /// The most matching lines per hit.
    pub max_matches: usize,
    /// How many lines to quote before and after each matching line.
    pub context: u64,
    pub max_groups: usize,
    /// A term for each line of a paste of several. A hit's matches then start where most of them stand together.
    pub pasted_lines: &'a [Term],
}

impl<'a> Search<'a> {
    /// Builds a search that counts jobs and returns no hits.
    pub fn new(query: &'a Query, now: Timestamp, deadline: Deadline<'a>, max_groups: usize) -> Self {
        Self { query, now, deadline, limit: 0, after: None, max_matches: 0, context: 0, max_groups, pasted_lines: &[] }
    }
}

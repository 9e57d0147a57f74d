//! What a search is asked for.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use whyred_query::{Expr, Query, Term};

use super::order::Position;
use super::pipeline::RowPosition;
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
    /// The most hits or rows to return.
    pub limit: usize,
    /// Where the page before ended.
    pub after: Option<&'a PageEnd>,
    /// The most matching lines per hit.
    pub max_matches: usize,
    /// How many lines to quote before and after each matching line.
    pub context: [u64; 2],
    pub total: Total,
    pub limits: PipelineLimits,
    /// The expanded form of `is:known`, if a stage reads the column `verdict`.
    pub known: Option<&'a Expr>,
    /// A term for each line of a paste of several. A hit's matches then start where most of them stand together.
    pub pasted_lines: &'a [Term],
}

/// Says whether a search goes on to count all matching jobs once its page is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    Exact,
    /// The search goes on for at most this long. If that is too short, the total is a lower bound.
    Within(Duration),
    /// The search stops, and does not look at the jobs of its earlier pages either.
    Unwanted,
}

/// How much the stages of one query may hold in memory.
#[derive(Clone, Copy, Debug)]
pub struct PipelineLimits {
    /// The most groups of a reply.
    pub max_groups: usize,
    /// The most bytes, as estimated, of the rows that are being sorted and of the groups.
    pub max_memory: u64,
}

/// Where a page of results ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum PageEnd {
    /// The end of a page of jobs in an order that the job index gives.
    Job(Position),
    /// The end of a page that stages have made row by row, and the number of rows on all pages up to there. A page
    /// of no rows at the start has no position.
    Row { position: Option<RowPosition>, rows_given: usize },
}

impl Default for PipelineLimits {
    fn default() -> Self {
        Self { max_groups: 10_000, max_memory: 256 << 20 }
    }
}

impl<'a> Search<'a> {
    /// Builds a search that counts jobs and returns no hits.
    pub fn new(query: &'a Query, now: Timestamp, deadline: Deadline<'a>, limits: PipelineLimits) -> Self {
        Self {
            query,
            now,
            deadline,
            limit: 0,
            after: None,
            max_matches: 0,
            context: [0, 0],
            total: Total::Exact,
            limits,
            known: None,
            pasted_lines: &[],
        }
    }

    /// Returns where the page before ended, and how many rows came up to there, if stages made it row by row.
    pub(super) fn after_row(&self) -> Option<(Option<&'a RowPosition>, usize)> {
        match self.after? {
            PageEnd::Row { position, rows_given } => Some((position.as_ref(), *rows_given)),
            PageEnd::Job(_) => None,
        }
    }
}

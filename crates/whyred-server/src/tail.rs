//! Follows a query: gives the jobs that come to match it, and the new matching lines of those that did.

use std::collections::HashMap;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;
use whyred_model::Source;
use whyred_query::Query;
use whyred_store::{Hit, JobNo, JobRow, Search, hits_after, matching};

use crate::error::Result;
use crate::search::MAX_MATCHES;
use crate::{SearchRequest, Service, ServiceError, saved};

const DEFAULT_MATCHES: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct TailRequest {
    /// As for a search, without stages.
    #[serde(alias = "query")]
    pub q: String,
    /// Start with this many of the jobs that match already.
    pub limit: usize,
    #[param(maximum = 1000)]
    pub context: u64,
    /// The most lines of a job in one event. The default is 100.
    pub max_matches: Option<usize>,
    pub strict: bool,
    pub literal: bool,
}

pub struct Tail {
    query: Query,
    context: u64,
    max_matches: usize,
    generation: u64,
    /// The jobs that match, each with the number of log lines that are dealt with.
    known: HashMap<JobNo, u64>,
    /// Those with more new matches than one hit took.
    unfinished: RoaringBitmap,
}

impl Tail {
    /// Also gives the hits to start with, the oldest first.
    pub fn start(service: &Service, request: TailRequest) -> Result<(Self, Vec<Hit>)> {
        let TailRequest { q, limit, context, max_matches, strict, literal } = request;
        let search = SearchRequest { q, limit: Some(limit), context, max_matches, strict, literal, cursor: None };
        let snapshot = service.diagnosed_snapshot()?;
        let (reply, jobs) = service.search_in(&*snapshot, &search)?;
        let Query { filter, stages } = whyred_query::parse_accepted(&reply.query)?.query;
        if stages != Default::default() {
            return Err(ServiceError::Invalid(
                "a query with a stage cannot be followed; leave out what comes after `|`".to_owned(),
            ));
        }
        let tail = Self {
            query: Query { filter: saved::expand(&filter, service)?, stages },
            context,
            max_matches: max_matches.unwrap_or(DEFAULT_MATCHES).clamp(1, MAX_MATCHES),
            generation: snapshot.generation(),
            unfinished: RoaringBitmap::new(),
            known: snapshot.roster()?.rows(&jobs).map(|row| (row.no, row.log_lines)).collect(),
        };
        Ok((tail, reply.hits.into_iter().rev().collect()))
    }

    /// What is new since the last call.
    pub fn poll(&mut self, service: &Service) -> Result<Vec<Hit>> {
        let snapshot = service.snapshot_for(&self.query)?;
        if snapshot.generation() == self.generation && self.unfinished.is_empty() {
            return Ok(Vec::new());
        }
        let (roster, unfinished) = (snapshot.roster()?, std::mem::take(&mut self.unfinished));
        let changed: Vec<&JobRow> = roster
            .newest_first()
            .rev()
            .filter(|row| row.changed > self.generation || unfinished.contains(row.no))
            .collect();
        let (now, deadline) = (Timestamp::now(), service.deadline());
        let numbers: RoaringBitmap = changed.iter().map(|row| row.no).collect();
        let matched = matching(&*snapshot, &self.query.filter, &numbers, now, deadline)?.jobs;
        (numbers - &matched).iter().for_each(|job| _ = self.known.remove(&job));
        let matching_rows = changed.into_iter().filter(|row| matched.contains(row.no));
        let jobs: Vec<(&JobRow, u64)> =
            matching_rows.map(|row| (row, self.known.get(&row.no).copied().unwrap_or(0))).collect();
        let mut search = Search::new(&self.query, now, deadline, service.limits.max_groups);
        (search.max_matches, search.context) = (self.max_matches, self.context);
        let mut news = Vec::new();
        for (mut hit, (row, dealt_with)) in hits_after(&*snapshot, &search, &jobs)?.into_iter().zip(jobs) {
            let last_shown =
                hit.matches.iter().filter(|found| found.source == Source::Log).map(|found| found.line).max();
            // The last line may be unfinished, and come to match later.
            let mut dealt_with = dealt_with.max(row.log_lines.saturating_sub(1)).max(last_shown.unwrap_or(0));
            if let Some(line) = last_shown.filter(|_| hit.more_matches) {
                self.unfinished.insert(row.no);
                dealt_with = line;
            }
            let is_new = self.known.insert(row.no, dealt_with).is_none();
            hit.matches.retain(|found| is_new || found.source == Source::Log);
            if is_new || !hit.matches.is_empty() {
                news.push(hit);
            }
        }
        self.generation = snapshot.generation();
        Ok(news)
    }
}

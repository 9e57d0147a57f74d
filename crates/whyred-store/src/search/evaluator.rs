//! Runs the nodes of a plan on batches of jobs, newest first.

use std::ops::ControlFlow;

use jiff::Timestamp;
use roaring::{MultiOps, RoaringBitmap};

use super::plan::{Consumer, Context, Node, Outcome, issue_runner};
use super::sweep::{Alternative, sweep_if_cheaper};
use super::term::TermSearch;
use super::unreadable::Unreadable;
use crate::deadline::Deadline;
use crate::derived;
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::job_row::{JobNo, JobRow, JobRows, Order};
use crate::job_set::JobSet;
use crate::known::known_jobs;
use crate::snapshot::Snapshot;

/// Jobs are searched newest first in growing batches, so that a deadline leaves an exact answer for the newest.
const FIRST_BATCH: usize = 64;
const LARGEST_BATCH: usize = 4096;
/// Each batch is this many times as large as the one before. A search that may stop early grows more slowly.
const BATCH_GROWTH: usize = 8;
const BATCH_GROWTH_FOR_PAGE: usize = 2;

/// The rows of the jobs that a search has yet to look at, in pages with the newest first.
type RowPages<'a> = Box<dyn Iterator<Item = Result<JobRows>> + 'a>;

/// Takes the `count` jobs with the lowest ranks out of `waiting`.
fn take_first<Rank: Ord>(waiting: &mut Vec<(Rank, JobNo)>, count: usize) -> RoaringBitmap {
    if count < waiting.len() {
        waiting.select_nth_unstable(count);
    }
    let mut jobs = Vec::from_iter(waiting.drain(..count.min(waiting.len())).map(|(_, job)| job));
    jobs.sort_unstable();
    RoaringBitmap::from_sorted_iter(jobs).expect("the jobs are sorted and distinct")
}

/// Applies nodes to batches of jobs.
pub(super) struct Evaluator<'a> {
    pub(super) snapshot: &'a Snapshot<'a>,
    pub(super) terms: &'a mut [TermSearch],
    pub(super) now: Timestamp,
    pub(super) deadline: Deadline<'a>,
    pub(super) unreadable: Unreadable,
}

impl<'a> Evaluator<'a> {
    /// Finds those of the `possible` jobs that meet all `nodes`, newest first until the deadline. See
    /// [`super::plan::Plan::run_for`].
    pub(super) fn search_newest_first(
        &mut self,
        possible: &JobQuery,
        nodes: &[Node],
        mut consumer: Option<&mut dyn Consumer>,
        wants_all: bool,
    ) -> Result<Outcome> {
        // The jobs that may match, of which those in `searched` have been dealt with.
        let mut all = self.snapshot.select(possible)?;
        let (mut matched, mut searched) = (RoaringBitmap::new(), RoaringBitmap::new());
        let mut pages = self.pages(&all, possible.clone(), wants_all);
        let (mut rows, mut waiting) = (JobRows::default(), Vec::new());
        let mut batch_size = FIRST_BATCH;
        loop {
            if let Some(left) = self.narrowed_by_sweeps(nodes, &all, &searched, wants_all)? {
                all = JobSet::from(left);
                pages = self.pages(&all, all.query(), wants_all);
                waiting.clear();
            }
            if waiting.is_empty() {
                let Some(page) = pages.next() else { break };
                rows = page?;
                waiting.extend(rows.iter().map(|row| (row.rank(), row.no)));
            }
            let jobs = take_first(&mut waiting, batch_size);
            let flow = self.matching_all(nodes, &rows, jobs.clone()).and_then(|found| {
                matched |= &found;
                let Some(consumer) = &mut consumer else { return Ok(ControlFlow::Continue(())) };
                let mut found = Vec::from_iter(rows.of(&(found - &self.unreadable.jobs)).copied());
                found.sort_unstable_by_key(JobRow::rank);
                consumer.take(&found, &mut Context { terms: self.terms, unreadable: &mut self.unreadable })
            });
            match flow {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) if nodes.is_empty() => {
                    return Ok(Outcome { matched: all, ..Outcome::default() });
                }
                Ok(ControlFlow::Break(())) if wants_all => consumer = None,
                Ok(ControlFlow::Break(())) => {
                    let has_seen_all = waiting.is_empty() && pages.size_hint().1 == Some(0);
                    return Ok(Outcome {
                        matched: matched.into(),
                        stopped_early: true,
                        has_seen_all,
                        ..Outcome::default()
                    });
                }
                Err(StoreError::OutOfTime) => {
                    let unsearched = all.without(&searched.into());
                    let outcome = Outcome { matched: matched.into(), unsearched, ..Outcome::default() };
                    return Ok(Outcome { is_out_of_time: true, ..outcome });
                }
                Err(error) => return Err(error),
            }
            searched |= jobs;
            batch_size = LARGEST_BATCH.min(batch_size * if wants_all { BATCH_GROWTH } else { BATCH_GROWTH_FOR_PAGE });
        }
        Ok(Outcome { matched: matched.into(), ..Outcome::default() })
    }

    /// Returns the rows of `jobs`, which are the jobs that `query` matches. Nothing is read before the first page is.
    fn pages(&self, jobs: &JobSet, query: JobQuery, wants_all: bool) -> RowPages<'a> {
        let snapshot = self.snapshot;
        match jobs.clone() {
            // The rows of a few jobs are read at once, which spares the index from sorting them.
            JobSet::Listed(jobs) if jobs.len() <= LARGEST_BATCH as u64 => {
                Box::new(std::iter::once_with(move || snapshot.rows(&jobs)))
            }
            JobSet::Listed(_) | JobSet::Matching(_) => {
                let first_page = if wants_all { LARGEST_BATCH } else { FIRST_BATCH };
                Box::new(snapshot.in_order(query, Order::NewestFirst, first_page).map(|page| page.map(JobRows::new)))
            }
        }
    }

    /// Sweeps the store for the terms for which that pays. If that rules out some of the jobs that have not been
    /// `searched`, it returns the others.
    ///
    /// A search that wants all jobs decides before its first batch. One that may stop early sweeps once it has spent
    /// as much on single jobs as the sweep would cost, so it never takes much longer than the better of the two ways.
    fn narrowed_by_sweeps(
        &mut self,
        nodes: &[Node],
        all: &JobSet,
        searched: &RoaringBitmap,
        wants_all: bool,
    ) -> Result<Option<RoaringBitmap>> {
        let JobSet::Listed(all) = all else { return Ok(None) };
        if wants_all != searched.is_empty() || self.terms.iter().all(|term| term.in_logs.is_some()) {
            return Ok(None);
        }
        let left = &**all - searched;
        let count_before = left.len();
        let spent = (!wants_all).then(|| searched.len());
        let left = nodes.iter().try_fold(left, |left, node| self.narrow(node, left, spent))?;
        Ok((left.len() < count_before).then_some(left))
    }

    /// Returns at least those of `jobs` that meet `node`. `spent` is the number of jobs that a search which may stop
    /// early has looked at.
    fn narrow(&mut self, node: &Node, jobs: RoaringBitmap, spent: Option<u64>) -> Result<RoaringBitmap> {
        let snapshot = self.snapshot;
        let is_worth_trying = jobs.len() > FIRST_BATCH as u64 && !self.deadline.has_passed();
        let Some(owners) = snapshot.logs().chunk_owners().filter(|_| is_worth_trying) else {
            return Ok(jobs);
        };
        match node {
            Node::Term(index) => {
                let jobs_in_store = snapshot.logs().job_index()?.count(&JobQuery::ALL)?;
                // With few jobs left, a search that may stop early will probably look at them all.
                let alternative = match spent {
                    Some(spent) if spent < jobs.len() / 2 => Alternative { jobs: spent, share_of_blocks: 0.0 },
                    _ => Alternative { jobs: jobs.len(), share_of_blocks: jobs.len() as f64 / jobs_in_store as f64 },
                };
                let term = &mut self.terms[*index];
                sweep_if_cheaper(term, snapshot, owners, alternative, self.deadline);
                let Some(in_logs) = &term.in_logs else { return Ok(jobs) };
                let mut possible = in_logs.clone();
                if !term.matcher.text_columns().is_empty() {
                    possible |= snapshot.find(&JobQuery::MayHold(term.prefilter.clone()))?;
                }
                Ok(possible & jobs)
            }
            Node::And(parts) => parts.iter().try_fold(jobs, |left, part| self.narrow(part, left, spent)),
            Node::Or(parts) => parts.iter().map(|part| self.narrow(part, jobs.clone(), spent)).union(),
            // The sweep rules out no job here, but it spares each of them the search.
            Node::Not(inner) => self.narrow(inner, jobs.clone(), spent).map(|_| jobs),
            Node::Index(query) if !query.is_all() => Ok(snapshot.find(query)? & jobs),
            Node::Index(_) | Node::LateFilter(_) | Node::Derived(_) | Node::Known(_) | Node::OutOfTime => Ok(jobs),
        }
    }

    /// Returns those of `jobs` that meet all `nodes`. Each node only looks at the jobs that met those before it.
    fn matching_all(&mut self, nodes: &[Node], rows: &JobRows, jobs: RoaringBitmap) -> Result<RoaringBitmap> {
        nodes.iter().try_fold(jobs, |left, node| self.matching(node, rows, left))
    }

    /// Returns those of `jobs` that meet `node`. `rows` has the rows of at least these jobs.
    fn matching(&mut self, node: &Node, rows: &JobRows, jobs: RoaringBitmap) -> Result<RoaringBitmap> {
        if jobs.is_empty() {
            return Ok(jobs);
        }
        let Self { snapshot, now, deadline, .. } = *self;
        match node {
            Node::Index(query) if query.is_all() => Ok(jobs),
            Node::Index(query) => snapshot.find(&JobQuery::among(&jobs).and(query.clone())),
            Node::LateFilter(query) => {
                deadline.check()?;
                snapshot.find(&JobQuery::among(&jobs).and(query.clone()))
            }
            Node::Derived(filter) => {
                let values = derived::values(snapshot, filter.field(), &jobs, deadline)?;
                Ok(values.into_iter().filter(|(value, _)| filter.accepts(value)).map(|(_, jobs)| jobs).union())
            }
            Node::OutOfTime => Err(StoreError::OutOfTime),
            Node::Known(queries) => {
                known_jobs(snapshot, queries, &jobs, &issue_runner(snapshot, now, deadline), deadline)
            }
            Node::Term(index) => self.terms[*index].matching(snapshot, rows, &jobs, deadline, &mut self.unreadable),
            Node::Not(inner) => Ok(&jobs - self.matching(inner, rows, jobs.clone())?),
            Node::And(parts) => self.matching_all(parts, rows, jobs),
            Node::Or(parts) => {
                let mut matched = RoaringBitmap::new();
                for part in parts {
                    matched |= self.matching(part, rows, &jobs - &matched)?;
                }
                Ok(matched)
            }
        }
    }
}

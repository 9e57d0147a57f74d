//! Turns an expression into sets of jobs and searches for text, and combines them.

use std::sync::Arc;

use jiff::Timestamp;
use roaring::{MultiOps, RoaringBitmap};
use whyred_query::{Expr, Field, Filter};

use super::term::{TermSearch, Unreadable};
use crate::known::known_jobs;
use crate::verdicts::with_verdict;
use crate::{Deadline, Result, Roster, Snapshot, StoreError};

/// Jobs are searched newest first in growing batches, so that a deadline leaves an exact answer for the newest.
const FIRST_BATCH: usize = 64;
const LARGEST_BATCH: usize = 4096;
/// A filter reads no log, so this many are applied even after the deadline.
const FEW_FILTERS: usize = 16;

pub(super) struct Plan<'a> {
    snapshot: &'a dyn Snapshot,
    roster: Arc<Roster>,
    root: Node,
    terms: Vec<TermSearch>,
    filters_applied: usize,
    deadline: Deadline<'a>,
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) matched: RoaringBitmap,
    /// The jobs that are known to match or not to.
    pub(super) searched: RoaringBitmap,
    pub(super) is_out_of_time: bool,
    pub(super) unreadable: Unreadable,
}

/// Whatever needs no text has become a set by the time the plan runs.
enum Node {
    Jobs(RoaringBitmap),
    Term(usize),
    And(Vec<Node>),
    Or(Vec<Node>),
    Not(Box<Node>),
    /// The queries of the known issues, and the time that they count back from.
    Known(Vec<Expr>, Timestamp),
    /// A filter that there was no time left to apply.
    OutOfTime,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        snapshot: &'a dyn Snapshot,
        filter: &Expr,
        now: Timestamp,
        deadline: Deadline<'a>,
    ) -> Result<Self> {
        let (roster, root) = (snapshot.roster()?, Node::Or(Vec::new()));
        let mut plan = Self { snapshot, roster, root, terms: Vec::new(), filters_applied: 0, deadline };
        plan.root = plan.compile(filter, now, true)?;
        Ok(plan)
    }

    pub(super) fn within(self, jobs: &RoaringBitmap) -> Self {
        Self { root: Node::And(vec![Node::Jobs(jobs.clone()), self.root]), ..self }
    }

    /// The terms that the query asks for, rather than against.
    pub(super) fn wanted_terms(&mut self) -> impl Iterator<Item = &mut TermSearch> {
        self.terms.iter_mut().filter(|term| term.is_wanted)
    }

    pub(super) fn run(&mut self) -> Result<Outcome> {
        let everything = self.roster.all();
        let possible = match &self.root {
            Node::Jobs(jobs) => {
                return Ok(Outcome { matched: jobs.clone(), searched: everything.clone(), ..Outcome::default() });
            }
            Node::And(parts) if let Some(Node::Jobs(jobs)) = parts.first() => jobs,
            _ => everything,
        };
        let mut outcome = Outcome { searched: everything - possible, ..Outcome::default() };
        let mut waiting = self.roster.newest_of(possible).map(|row| row.no);
        let mut batch_size = FIRST_BATCH;
        let mut evaluator = Evaluator {
            snapshot: self.snapshot,
            roster: &self.roster,
            terms: &mut self.terms,
            deadline: self.deadline,
            unreadable: Unreadable::default(),
        };
        loop {
            let batch: RoaringBitmap = waiting.by_ref().take(batch_size).collect();
            if batch.is_empty() {
                break;
            }
            match evaluator.matching(&self.root, batch.clone()) {
                Ok(matched) => outcome.matched |= matched,
                Err(StoreError::OutOfTime) => {
                    outcome.is_out_of_time = true;
                    break;
                }
                Err(error) => return Err(error),
            }
            outcome.searched |= batch;
            batch_size = (batch_size * 8).min(LARGEST_BATCH);
        }
        // Under a negation, a job that cannot be read would pass for one that lacks the text.
        outcome.matched -= &evaluator.unreadable.jobs;
        outcome.searched -= &evaluator.unreadable.jobs;
        Ok(Outcome { unreadable: evaluator.unreadable, ..outcome })
    }

    fn compile(&mut self, expr: &Expr, now: Timestamp, is_wanted: bool) -> Result<Node> {
        Ok(match expr {
            Expr::Filter(filter) => {
                self.filters_applied += 1;
                if self.filters_applied > FEW_FILTERS && self.deadline.has_passed() {
                    return Ok(Node::OutOfTime);
                }
                match self.with_verdict(filter) {
                    Err(StoreError::OutOfTime) => Node::OutOfTime,
                    judged => Node::Jobs(judged? | self.passing(filter, now)?),
                }
            }
            Expr::Text(term) => {
                self.terms.push(TermSearch::new(term, is_wanted));
                Node::Term(self.terms.len() - 1)
            }
            Expr::Known(queries) => Node::Known(queries.clone(), now),
            Expr::Not(inner) => match self.compile(inner, now, !is_wanted)? {
                Node::Jobs(jobs) => Node::Jobs(self.roster.all() - jobs),
                inner => Node::Not(Box::new(inner)),
            },
            Expr::And(parts) | Expr::Or(parts) => {
                let is_and = matches!(expr, Expr::And(_));
                let mut known = if is_and { self.roster.all().clone() } else { RoaringBitmap::new() };
                let mut nodes = Vec::new();
                for part in parts {
                    match self.compile(part, now, is_wanted)? {
                        Node::Jobs(jobs) if is_and => known &= jobs,
                        Node::Jobs(jobs) => known |= jobs,
                        node => nodes.push(node),
                    }
                }
                if nodes.is_empty() {
                    return Ok(Node::Jobs(known));
                }
                nodes.insert(0, Node::Jobs(known));
                if is_and { Node::And(nodes) } else { Node::Or(nodes) }
            }
            other => return Err(StoreError::Failed(format!("`{other}` was not replaced by a filter"))),
        })
    }

    fn with_verdict(&self, filter: &Filter) -> Result<RoaringBitmap> {
        filter
            .verdicts()
            .try_fold(RoaringBitmap::new(), |jobs, kind| Ok(jobs | with_verdict(self.snapshot, kind, self.deadline)?))
    }

    fn passing(&self, filter: &Filter, now: Timestamp) -> Result<RoaringBitmap> {
        let field = filter.field();
        if *field == Field::Created {
            return Ok(filter.ranges(now).map(|period| self.roster.created_within(period)).union());
        } else if !field.has_column() {
            let ranges: Vec<_> = filter.ranges(now).collect();
            let passes = |seconds: u32| ranges.iter().any(|range| range.contains(&seconds.into()));
            let rows = self.roster.rows(self.roster.all());
            return Ok(rows.filter(|row| row.duration.is_some_and(passes)).map(|row| row.no).collect());
        }
        Ok(self.snapshot.passing(&field.column(), filter)? | self.snapshot.passing(&field.alias_column(), filter)?)
    }
}

struct Evaluator<'a> {
    snapshot: &'a dyn Snapshot,
    roster: &'a Roster,
    terms: &'a mut [TermSearch],
    deadline: Deadline<'a>,
    unreadable: Unreadable,
}

impl Evaluator<'_> {
    /// Each part only looks at the jobs that the parts before it left undecided.
    fn matching(&mut self, node: &Node, jobs: RoaringBitmap) -> Result<RoaringBitmap> {
        if jobs.is_empty() {
            return Ok(jobs);
        }
        match node {
            Node::Jobs(passing) => Ok(jobs & passing),
            Node::OutOfTime => Err(StoreError::OutOfTime),
            Node::Known(queries, now) => known_jobs(self.snapshot, queries, &jobs, *now, self.deadline),
            Node::Term(index) => {
                self.terms[*index].matching(self.snapshot, self.roster, &jobs, self.deadline, &mut self.unreadable)
            }
            Node::Not(inner) => Ok(&jobs - self.matching(inner, jobs.clone())?),
            Node::And(parts) => parts.iter().try_fold(jobs, |left, part| self.matching(part, left)),
            Node::Or(parts) => parts
                .iter()
                .try_fold(RoaringBitmap::new(), |matched, part| Ok(self.matching(part, &jobs - &matched)? | matched)),
        }
    }
}

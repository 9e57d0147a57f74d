//! Splits a query into the parts that the job index answers and the parts that read logs, and combines their results.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_query::{Expr, Field, Filter};

use super::evaluator::Evaluator;
use super::term::TermSearch;
use super::unreadable::Unreadable;
use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::job_document::UNREADABLE_COLUMN;
use crate::job_query::{JobQuery, Number};
use crate::job_row::JobRow;
use crate::job_set::JobSet;
use crate::snapshot::Snapshot;
use crate::verdicts::with_verdict;

/// The job index cannot be interrupted, so it gets at most this many filters in one query. They read no log, and are
/// applied even after the deadline.
const FILTERS_PER_QUERY: usize = 16;

/// A query that is ready to run on one snapshot.
pub(super) struct Plan<'a> {
    snapshot: &'a Snapshot<'a>,
    /// The jobs to search among.
    within: JobQuery,
    root: Node,
    terms: Vec<TermSearch>,
    /// The time that `since:` counts back from.
    now: Timestamp,
    deadline: Deadline<'a>,
}

/// The result of running a plan.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) matched: JobSet,
    /// The jobs that are not known to match or not to, because time ran out or they cannot be read.
    pub(super) unsearched: JobSet,
    pub(super) is_out_of_time: bool,
    /// The search stopped once its consumer had enough, so more jobs may match.
    pub(super) stopped_early: bool,
    /// The search stopped early, but with its last batch of jobs.
    pub(super) has_seen_all: bool,
    pub(super) unreadable: Unreadable,
}

/// Takes the matching jobs while a plan runs.
pub(super) trait Consumer {
    /// Takes the next matching jobs, newest first. Breaks if it wants no more.
    fn take(&mut self, jobs: &[JobRow], context: &mut Context<'_>) -> Result<ControlFlow<()>>;
}

/// What a [`Consumer`] needs to read the matching lines of jobs.
pub(super) struct Context<'c> {
    /// The searches for the plan's terms, with all that they have found so far.
    pub(super) terms: &'c mut [TermSearch],
    pub(super) unreadable: &'c mut Unreadable,
}

/// A part of a plan. In `And` and `Or`, what the job index answers comes first, as one node.
pub(super) enum Node {
    Index(JobQuery),
    /// A filter beyond [`FILTERS_PER_QUERY`], which gets a query of its own.
    LateFilter(JobQuery),
    /// A filter on a field that is worked out for each job.
    Derived(Filter),
    /// A text term, by its position among the plan's terms.
    Term(usize),
    And(Vec<Node>),
    Or(Vec<Node>),
    Not(Box<Node>),
    /// The jobs whose faults are all covered by the known issues that have these queries.
    Known(Vec<Expr>),
    /// A verdict that there was no time left to work out.
    OutOfTime,
}

/// Turns an expression into nodes.
struct Compiler<'p, 'a> {
    plan: &'p mut Plan<'a>,
    /// Verdicts are only worked out for these jobs, since no other job can match the whole query.
    verdict_scope: JobQuery,
    filters_seen: usize,
}

impl<'a> Plan<'a> {
    /// Plans a search for the jobs that meet both `filter` and `within`.
    pub(super) fn new(
        snapshot: &'a Snapshot<'a>,
        filter: &Expr,
        within: JobQuery,
        now: Timestamp,
        deadline: Deadline<'a>,
    ) -> Result<Self> {
        let mut verdict_scope = within.clone();
        for part in filter.conjuncts().iter().take(FILTERS_PER_QUERY) {
            if let Expr::Filter(filter) = part
                && filter.verdicts().next().is_none()
                && !filter.field().is_derived()
            {
                verdict_scope = verdict_scope.and(index_query(filter, now));
            }
        }
        let mut plan = Self { snapshot, within, root: Node::Index(JobQuery::ALL), terms: Vec::new(), now, deadline };
        plan.root = Compiler { plan: &mut plan, verdict_scope, filters_seen: 0 }.compile(filter, true)?;
        Ok(plan)
    }

    /// Returns the terms that the query asks for, rather than against.
    pub(super) fn wanted_terms(&mut self) -> impl Iterator<Item = &mut TermSearch> {
        self.terms.iter_mut().filter(|term| term.is_wanted)
    }

    /// Returns what a consumer needs to read more jobs after the plan has run.
    pub(super) fn context<'c>(&'c mut self, unreadable: &'c mut Unreadable) -> Context<'c> {
        Context { terms: &mut self.terms, unreadable }
    }

    /// Finds the matching jobs.
    pub(super) fn run(&mut self) -> Result<Outcome> {
        self.run_for(None, true)
    }

    /// Adds the other matching jobs to the outcome of a run that stopped early, if they can all be found within `time`.
    pub(super) fn count_the_rest(&mut self, outcome: &mut Outcome, time: Duration) -> Result<()> {
        if outcome.has_seen_all {
            outcome.stopped_early = false;
            return Ok(());
        }
        let deadline = self.deadline;
        self.deadline = deadline.no_later_than(Instant::now() + time);
        let whole = self.run();
        self.deadline = deadline;
        let whole = whole?;
        if !whole.is_out_of_time {
            outcome.unreadable.jobs |= whole.unreadable.jobs;
            outcome.unreadable.causes.extend(whole.unreadable.causes);
            outcome.matched = whole.matched.without(&outcome.unreadable.jobs.clone().into());
            outcome.stopped_early = false;
        }
        Ok(())
    }

    /// Finds the matching jobs, and hands them to a consumer until that has enough. Unless it `wants_all`, the search
    /// then stops.
    pub(super) fn run_for(&mut self, consumer: Option<&mut dyn Consumer>, wants_all: bool) -> Result<Outcome> {
        let (indexed, rest) = match &self.root {
            Node::Index(query) => (query.clone(), &[][..]),
            Node::And(parts) if let [Node::Index(query), rest @ ..] = &parts[..] => (query.clone(), rest),
            root => (JobQuery::ALL, std::slice::from_ref(root)),
        };
        let possible = self.within.clone().and(indexed);
        let mut evaluator = Evaluator {
            snapshot: self.snapshot,
            terms: &mut self.terms,
            now: self.now,
            deadline: self.deadline,
            unreadable: Unreadable::default(),
        };
        let damaged = self.snapshot.find(&JobQuery::has(UNREADABLE_COLUMN).and(self.within.clone()))?;
        if !damaged.is_empty() {
            evaluator.unreadable.jobs |= damaged;
            evaluator.unreadable.causes.insert(StoreError::Damaged("a job's records cannot be read".to_owned()));
        }
        let mut outcome = if rest.is_empty() && consumer.is_none() {
            Outcome { matched: self.snapshot.select(&possible)?, ..Outcome::default() }
        } else {
            evaluator.search_newest_first(&possible, rest, consumer, wants_all)?
        };
        outcome.unreadable = evaluator.unreadable;
        // Under a negation, a job that cannot be read would pass for one that lacks the text.
        let unreadable = JobSet::from(outcome.unreadable.jobs.clone());
        outcome.matched = outcome.matched.without(&unreadable);
        outcome.unsearched = outcome.unsearched.or(&unreadable);
        Ok(outcome)
    }
}

/// Finds those of the jobs in `within` that can be read and that match. It fails if a job is out of reach for now.
pub(super) fn run_among(
    snapshot: &Snapshot<'_>,
    filter: &Expr,
    within: JobQuery,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Outcome> {
    let outcome = Plan::new(snapshot, filter, within, now, deadline)?.run()?;
    // Whoever follows the store would never come back to the jobs that were out of reach.
    match outcome.unreadable.causes.iter().find(|cause| !matches!(cause, StoreError::Damaged(_))) {
        Some(temporary) => Err(temporary.clone()),
        None => Ok(outcome),
    }
}

/// Returns a function that runs the queries of known issues.
pub(super) fn issue_runner<'a>(
    snapshot: &'a Snapshot<'a>,
    now: Timestamp,
    deadline: Deadline<'a>,
) -> impl Fn(&Expr, &RoaringBitmap) -> Result<(RoaringBitmap, bool)> {
    move |query, jobs| {
        let outcome = run_among(snapshot, query, JobQuery::among(jobs), now, deadline)?;
        Ok((snapshot.list(&outcome.matched)?, outcome.is_out_of_time))
    }
}

/// Translates a filter for the job index, apart from any verdicts that it names.
fn index_query(filter: &Filter, now: Timestamp) -> JobQuery {
    if filter.field().has_column() {
        return JobQuery::passing(filter);
    }
    let number = if *filter.field() == Field::Created { Number::Created } else { Number::Duration };
    JobQuery::Or(filter.ranges(now).map(|range| JobQuery::Range(number, range)).collect())
}

impl Compiler<'_, '_> {
    /// `is_wanted` is false under an odd number of negations.
    fn compile(&mut self, expr: &Expr, is_wanted: bool) -> Result<Node> {
        Ok(match expr {
            Expr::Filter(filter) if filter.field().is_derived() => Node::Derived(filter.clone()),
            Expr::Filter(filter) => match self.compile_filter(filter) {
                Err(StoreError::OutOfTime) => Node::OutOfTime,
                node => node?,
            },
            Expr::Text(term) => {
                self.plan.terms.push(TermSearch::new(term, is_wanted));
                Node::Term(self.plan.terms.len() - 1)
            }
            Expr::Known(queries) => Node::Known(queries.clone()),
            Expr::Not(inner) => match self.compile(inner, !is_wanted)? {
                Node::Index(query) => Node::Index(query.negated()),
                inner => Node::Not(Box::new(inner)),
            },
            Expr::And(parts) => self.compile_parts(parts, is_wanted, JobQuery::And, Node::And)?,
            Expr::Or(parts) => self.compile_parts(parts, is_wanted, JobQuery::Or, Node::Or)?,
            Expr::Saved(name) => {
                return Err(StoreError::Failed(format!("`saved:{name}` was not replaced by its filter")));
            }
        })
    }

    fn compile_filter(&mut self, filter: &Filter) -> Result<Node> {
        let Plan { snapshot, now, deadline, .. } = *self.plan;
        let mut query = index_query(filter, now);
        for kind in filter.verdicts() {
            let jobs = with_verdict(snapshot, kind, &self.verdict_scope, deadline)?;
            query = JobQuery::Or(vec![query, JobQuery::among(&jobs)]);
        }
        self.filters_seen += 1;
        Ok(if self.filters_seen <= FILTERS_PER_QUERY { Node::Index(query) } else { Node::LateFilter(query) })
    }

    /// Compiles the parts of an `And` or an `Or`, and joins those that the job index answers into one query.
    fn compile_parts(
        &mut self,
        parts: &[Expr],
        is_wanted: bool,
        join_queries: fn(Vec<JobQuery>) -> JobQuery,
        join_nodes: fn(Vec<Node>) -> Node,
    ) -> Result<Node> {
        let mut queries = Vec::new();
        let mut nodes = Vec::new();
        for part in parts {
            match self.compile(part, is_wanted)? {
                Node::Index(query) => queries.push(query),
                node => nodes.push(node),
            }
        }
        let indexed = Node::Index(join_queries(queries));
        if nodes.is_empty() {
            return Ok(indexed);
        }
        nodes.insert(0, indexed);
        Ok(join_nodes(nodes))
    }
}

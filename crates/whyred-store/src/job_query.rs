//! The queries that a job index answers by itself, without reading any log.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringBitmap;
use whyred_model::{Conclusion, Digest, Repos};
use whyred_query::{Field, Filter, LOWERCASE_REPO_COLUMN, Prefilter, RULES_COLUMN};
use whyred_triage::{SUSPECT_CONCLUSIONS, TimelineId};

use crate::job_row::JobRow;

/// A condition on jobs. Columns go by the names that [`whyred_query::columns`] gives them.
#[derive(Clone, Debug)]
pub enum JobQuery {
    /// All parts hold. With no parts, every job matches.
    And(Vec<JobQuery>),
    /// Any part holds. With no parts, no job matches.
    Or(Vec<JobQuery>),
    Not(Box<JobQuery>),
    /// The job has one of these numbers.
    Among(Arc<RoaringBitmap>),
    /// The job has a value in this column that passes the test.
    Value(String, ValueTest),
    /// One of the job's numbers lies in this range.
    Range(Number, Range<i64>),
    /// The job is on one of these timelines, which are sorted.
    OnTimeline(Arc<[TimelineId]>),
    /// A line of the job's text columns may meet the prefilter. An index is free to match other jobs too.
    MayHold(Arc<Prefilter>),
}

/// A condition on one value of a column.
#[derive(Clone, Debug)]
pub enum ValueTest {
    /// The value is exactly this text.
    Is(String),
    /// The value is anything but this text.
    IsNot(String),
    /// The value starts with exactly this text.
    StartsWith(String),
    /// The filter accepts the value.
    Filter(Arc<Filter>),
}

/// A number of a [`JobRow`] that queries can compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Created,
    Ended,
    Duration,
    Changed,
}

impl JobQuery {
    /// Matches every job.
    pub const ALL: Self = Self::And(Vec::new());

    /// Matches the jobs that meet both queries.
    pub fn and(self, other: Self) -> Self {
        let mut parts = Vec::new();
        for query in [self, other] {
            match query {
                Self::And(inner) => parts.extend(inner),
                query => parts.push(query),
            }
        }
        Self::And(parts)
    }

    /// Matches the jobs that this query does not.
    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// Matches these jobs.
    pub fn among(jobs: &RoaringBitmap) -> Self {
        Self::Among(Arc::new(jobs.clone()))
    }

    /// Matches the jobs that have exactly this value in a column.
    pub fn is(column: impl Into<String>, value: impl ToString) -> Self {
        Self::Value(column.into(), ValueTest::Is(value.to_string()))
    }

    /// Matches the jobs that have one of these values in a column.
    pub fn is_one_of(column: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self::Or(values.into_iter().map(|value| Self::is(column, value)).collect())
    }

    /// Matches the jobs that have any value in a column.
    pub fn has(column: impl Into<String>) -> Self {
        Self::Value(column.into(), ValueTest::StartsWith(String::new()))
    }

    /// Matches the jobs that have this value in a column, or for None those that have no value in it.
    pub fn in_bucket(column: impl Into<String>, key: Option<&str>) -> Self {
        match key {
            Some(value) => Self::is(column, value),
            None => Self::has(column).negated(),
        }
    }

    /// Matches the jobs that have one of these conclusions.
    pub fn ended_in(conclusions: &[Conclusion]) -> Self {
        Self::is_one_of(&Field::Conclusion.column(), conclusions)
    }

    /// Matches the jobs that may have failed, and so may get a diagnosis.
    pub fn suspects() -> Self {
        Self::ended_in(&SUSPECT_CONCLUSIONS)
    }

    /// Matches the jobs that were diagnosed by other rules than those with this hash.
    pub fn diagnosed_by_other_rules(rules: Digest) -> Self {
        Self::Value(RULES_COLUMN.to_owned(), ValueTest::IsNot(rules.to_string()))
    }

    /// Matches the jobs that were added or changed after a stamp.
    pub fn changed_after(stamp: u64) -> Self {
        Self::Range(Number::Changed, stamp as i64 + 1..i64::MAX)
    }

    /// Matches the jobs on one timeline.
    pub fn on_timeline(timeline: TimelineId) -> Self {
        Self::OnTimeline(Arc::new([timeline]))
    }

    /// Matches the jobs on any of these timelines.
    pub fn on_timelines(timelines: impl IntoIterator<Item = TimelineId>) -> Self {
        let sorted: BTreeSet<TimelineId> = timelines.into_iter().collect();
        Self::OnTimeline(sorted.into_iter().collect())
    }

    /// Matches the jobs that a filter on a field with a column accepts, apart from any verdicts that it names.
    pub fn passing(filter: &Filter) -> Self {
        if filter.is_verbatim() {
            return Self::is_one_of(&filter.field().column(), filter.values());
        }
        // Every job has a `run_id`, so `run:*` would otherwise hold for the jobs that show no run too.
        if filter.values() == ["*"] {
            return Self::has(filter.field().column());
        }
        let test = ValueTest::Filter(Arc::new(filter.clone()));
        let field = filter.field();
        Self::Or(vec![Self::Value(field.column(), test.clone()), Self::Value(field.alias_column(), test)])
    }

    /// Matches the jobs that a token which is limited to these repositories may see.
    pub fn in_repos(repos: &Repos) -> Self {
        if !repos.is_limited() {
            return Self::ALL;
        }
        let in_repo = |pattern: &String| {
            let test = match pattern.strip_suffix('*') {
                Some(owner) => ValueTest::StartsWith(owner.to_owned()),
                None => ValueTest::Is(pattern.clone()),
            };
            Self::Value(LOWERCASE_REPO_COLUMN.to_owned(), test)
        };
        Self::Or(repos.patterns().iter().map(in_repo).collect())
    }

    /// Returns true for [`Self::ALL`].
    pub fn is_all(&self) -> bool {
        matches!(self, Self::And(parts) if parts.is_empty())
    }
}

impl ValueTest {
    /// Returns true if the value passes this test.
    pub fn accepts(&self, value: &str) -> bool {
        match self {
            Self::Is(wanted) => value == wanted,
            Self::IsNot(unwanted) => value != unwanted,
            Self::StartsWith(start) => value.starts_with(start),
            Self::Filter(filter) => filter.accepts(value),
        }
    }
}

impl Number {
    /// Returns this number of a job, if the job has it.
    pub fn of(self, row: &JobRow) -> Option<i64> {
        match self {
            Self::Created => Some(row.created),
            Self::Ended => Some(row.ended()),
            Self::Duration => row.duration.map(i64::from),
            Self::Changed => Some(row.changed as i64),
        }
    }
}

//! Deleting the jobs that a query matches.

use std::collections::HashSet;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{JobId, JobSummary};
use whyred_query::{Expr, Field, Pattern, Query, Stages, Term};
use whyred_store::{Erasure, JobNo, StoreError};

use crate::error::{Result, ServiceError};
use crate::{Service, hints, saved};

const JOBS_LISTED: usize = 20;
/// How often the query is run while jobs change between being matched and being removed. A job that has matched this
/// many times in a row, such as a live log, is then removed as it is.
const MAX_ROUNDS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DeleteRequest {
    /// A query without stages. It is never tried again as literal text.
    #[serde(alias = "query")]
    pub q: String,
    /// Only tell what would be deleted.
    #[serde(default)]
    pub dry_run: bool,
    /// The `as_of` of a dry run, which spares the jobs that have come since.
    #[serde(default)]
    pub as_of: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DeleteReply {
    /// The query as it was read.
    pub query: String,
    /// The matching jobs.
    pub total: u64,
    /// The raw size of their logs.
    pub log_bytes: u64,
    /// 0 in a dry run.
    pub deleted: u64,
    pub as_of: String,
    /// The newest 20.
    pub jobs: Vec<JobSummary>,
}

/// The jobs that matched in one snapshot.
struct Doomed {
    reply: DeleteReply,
    jobs: Vec<JobId>,
    generation: u64,
}

impl DeleteRequest {
    pub fn new(q: String, dry_run: bool) -> Self {
        Self { q, dry_run, as_of: None }
    }
}

impl Service {
    /// When this returns, no file of the store has their text.
    pub fn delete(&self, request: &DeleteRequest) -> Result<DeleteReply> {
        let Doomed { mut reply, mut jobs, generation } = self.doomed(request, None)?;
        if request.dry_run {
            return Ok(reply);
        }
        let again = DeleteRequest { as_of: Some(reply.as_of.clone()), ..request.clone() };
        let removal = self.remove_while_matching(&again, jobs.clone(), generation, &mut reply.deleted);
        // Even if that failed halfway, the jobs that are gone must leave no trace.
        if reply.deleted < jobs.len() as u64 {
            let kept: HashSet<JobId> = self.snapshot()?.roster()?.newest_first().map(|row| row.id).collect();
            jobs.retain(|id| !kept.contains(id));
        }
        tracing::info!(jobs = reply.deleted, "deleted");
        // With no match, this still finishes a deletion that was cut short.
        let erasure = self.drop_notices_of(&jobs).and_then(|()| self.backend.purge());
        removal?;
        erasure.map_err(|error| match error {
            StoreError::Full => ServiceError::Unavailable(
                "the jobs are gone, but there is no room to erase their text; delete more, or free some space"
                    .to_owned(),
            ),
            other => StoreError::Failed(format!("the jobs are gone, but their text is not yet erased: {other}")).into(),
        })?;
        Ok(reply)
    }

    /// Removes the `jobs` that matched in the snapshot of this generation, and counts them in `deleted`.
    /// A job that has changed since is only removed if it still matches.
    fn remove_while_matching(
        &self,
        request: &DeleteRequest,
        mut jobs: Vec<JobId>,
        mut generation: u64,
        deleted: &mut u64,
    ) -> Result<()> {
        for round in 1..=MAX_ROUNDS {
            let as_of = if round == MAX_ROUNDS { u64::MAX } else { generation };
            let removed = self.inlet.remove_jobs(&jobs, as_of, Erasure::Traces)?;
            *deleted += removed;
            if removed == jobs.len() as u64 || round == MAX_ROUNDS {
                break;
            }
            Doomed { jobs, generation, .. } =
                self.with_new_deadline().doomed(request, Some(&jobs)).map_err(|error| {
                    ServiceError::Unavailable(format!(
                        "jobs that changed meanwhile were kept, so run it again; in the second try, {error}"
                    ))
                })?;
        }
        Ok(())
    }

    /// With `among`, only those jobs can match.
    fn doomed(&self, request: &DeleteRequest, among: Option<&[JobId]>) -> Result<Doomed> {
        let invalid = |why: &str| ServiceError::Invalid(why.to_owned());
        let parsed = self.parse(&request.q)?;
        if parsed.query.filter.leaves().is_empty() {
            return Err(invalid("the query is empty, and would match every job; name the jobs, as in `-since:90d`"));
        } else if parsed.query.stages != Stages::default() {
            return Err(invalid("every matching job is deleted, so leave out what comes after `|`"));
        }
        let words = parsed.query.filter.leaves().into_iter().flat_map(|leaf| match leaf {
            Expr::Text(Term { pattern: Pattern::Phrase(words), .. }) => hints::mistyped_syntax(words),
            _ => Vec::new(),
        });
        if let Some(doubt) = parsed.warnings.iter().cloned().chain(words).next() {
            return Err(invalid(&format!("nothing was deleted: {doubt}\nIf it is meant as text, put it in quotes")));
        }
        let query = Query { filter: saved::expand(&parsed.query.filter, self)?, stages: Stages::default() };
        let snapshot = &*self.snapshot_for(&query)?;
        let roster = snapshot.roster()?;
        for leaf in query.filter.leaves() {
            if let Expr::Filter(filter) = leaf
                && matches!(filter.field(), Field::Axis(_) | Field::Label(_))
                && among.is_none()
                && !query.filter.wanted().contains(&leaf)
                && snapshot.column(&filter.field().column())?.is_empty()
            {
                return Err(invalid(&format!(
                    "nothing was deleted: no job has `{}`, so its negation holds for all",
                    filter.field()
                )));
            }
        }
        let (last, now): (JobNo, Timestamp) = match &request.as_of {
            None => (roster.all().max().unwrap_or_default(), Timestamp::now()),
            Some(text) => (text.split_once('@').and_then(|(last, now)| Some((last.parse().ok()?, now.parse().ok()?))))
                .ok_or_else(|| invalid("as_of: pass that of a dry run, unchanged"))?,
        };
        let mut search = self.bare_search(&query);
        search.now = now;
        let mut found = whyred_store::search(snapshot, &search)?;
        if found.is_out_of_time {
            return Err(invalid("the query ran out of time (search.timeout), so nothing was deleted; add a filter"));
        } else if found.partial {
            return Err(invalid(&format!("nothing was deleted: {}", found.warnings.join("; "))));
        }
        found.jobs.remove_range((std::ops::Bound::Excluded(last), std::ops::Bound::Unbounded));
        if let Some(ids) = among {
            let numbers = ids.iter().filter_map(|&id| snapshot.resolve(id).transpose());
            found.jobs &= numbers.collect::<whyred_store::Result<RoaringBitmap>>()?;
        }
        let listed =
            roster.newest_of(&found.jobs).take(JOBS_LISTED).map(|row| Ok(snapshot.job(row.no)?.summary.clone()));
        let reply = DeleteReply {
            query: parsed.query.to_string(),
            total: found.jobs.len(),
            log_bytes: roster.rows(&found.jobs).map(|row| row.log_bytes).sum(),
            deleted: 0,
            as_of: format!("{last}@{now}"),
            jobs: listed.collect::<Result<_>>()?,
        };
        let jobs = roster.rows(&found.jobs).map(|row| row.id).collect();
        Ok(Doomed { reply, jobs, generation: snapshot.generation() })
    }
}

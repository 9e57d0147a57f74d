//! Deletes the jobs that a query matches, and erases their text from the store.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{JobId, JobSummary};
use whyred_query::{Expr, Field, Pattern, Query, Stages, Term};
use whyred_store::{Erasure, Order, StoreError};

use crate::as_of::AsOf;
use crate::error::{Result, ServiceError};
use crate::{Service, syntax_hints};

const JOBS_LISTED: usize = 20;
/// The most times that the query is run while jobs change between being matched and being removed. A job that has
/// matched this many times in a row, such as a live log, is then removed as it is.
const MAX_ROUNDS: usize = 4;

/// A request to delete every job that matches a query.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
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

/// The jobs that were deleted, or that would be deleted after a dry run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeleteReply {
    /// The query as it was read.
    pub query: String,
    /// The number of matching jobs.
    pub total: u64,
    /// The raw size of their logs.
    pub log_bytes: u64,
    /// The number of deleted jobs, which is 0 in a dry run.
    pub deleted: u64,
    /// Pass this value in the next request to spare the jobs that are stored after this reply.
    pub as_of: String,
    /// The newest 20 of the matching jobs.
    pub jobs: Vec<JobSummary>,
}

/// The jobs that matched in one snapshot.
struct MatchedJobs {
    reply: DeleteReply,
    /// Each job with its stamp in that snapshot.
    jobs: Vec<(JobId, u64)>,
}

impl Service {
    /// Deletes the matching jobs, unless this is a dry run. When it succeeds, no file of the store holds their text.
    pub fn delete(&self, request: &DeleteRequest) -> Result<DeleteReply> {
        let MatchedJobs { mut reply, jobs: matched } = self.match_for_deletion(request, None)?;
        if request.dry_run {
            return Ok(reply);
        }
        let again = DeleteRequest { as_of: Some(reply.as_of.clone()), ..request.clone() };
        let mut jobs = Vec::from_iter(matched.iter().map(|&(id, _)| id));
        let removal = self.remove_while_matching(&again, matched, &mut reply.deleted);
        // Even if that failed halfway, the jobs that are gone must leave no trace.
        if reply.deleted < jobs.len() as u64 {
            jobs = self.removed_ids(jobs)?;
        }
        tracing::info!(jobs = reply.deleted, "deleted");
        // With no match, this still finishes a deletion that was cut short.
        let erasure = self.drop_notices_of(&jobs).and_then(|()| self.store.purge());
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

    /// Keeps the ids that are no longer the current id of any job.
    fn removed_ids(&self, ids: Vec<JobId>) -> Result<Vec<JobId>> {
        let snapshot = self.snapshot()?;
        let remaining = BTreeSet::from_iter(snapshot.rows(&snapshot.resolve_all(&ids)?)?.iter().map(|row| row.id));
        Ok(ids.into_iter().filter(|id| !remaining.contains(id)).collect())
    }

    /// Removes the `jobs` that matched, and counts them in `deleted`.
    /// A job that has changed since is only removed if it still matches.
    fn remove_while_matching(
        &self,
        request: &DeleteRequest,
        mut jobs: Vec<(JobId, u64)>,
        deleted: &mut u64,
    ) -> Result<()> {
        for round in 1..=MAX_ROUNDS {
            if round == MAX_ROUNDS {
                jobs.iter_mut().for_each(|(_, stamp)| *stamp = u64::MAX);
            }
            let removed = self.ingester.remove_jobs(&jobs, Erasure::Traces)?;
            *deleted += removed;
            if removed == jobs.len() as u64 || round == MAX_ROUNDS {
                break;
            }
            let matched = self.with_new_deadline().match_for_deletion(request, Some(&jobs)).map_err(|error| {
                ServiceError::Unavailable(format!(
                    "jobs that changed meanwhile were kept, so run it again; in the second try, {error}"
                ))
            })?;
            jobs = matched.jobs;
        }
        Ok(())
    }

    /// Finds the jobs to delete, and refuses a query that may not mean what was intended. With `among`, only those jobs
    /// can match.
    fn match_for_deletion(&self, request: &DeleteRequest, among: Option<&[(JobId, u64)]>) -> Result<MatchedJobs> {
        let invalid = |why: &str| ServiceError::Invalid(why.to_owned());
        let parsed = self.parse(&request.q)?;
        if parsed.query.filter.leaves().is_empty() {
            return Err(invalid("the query is empty, and would match every job; name the jobs, as in `-since:90d`"));
        } else if parsed.query.stages != Stages::default() {
            return Err(invalid("every matching job is deleted, so leave out what comes after `|`"));
        }
        let words = parsed.query.filter.leaves().into_iter().flat_map(|leaf| match leaf {
            Expr::Text(Term { pattern: Pattern::Phrase(words), .. }) => syntax_hints::mistyped_syntax(words),
            Expr::And(_)
            | Expr::Or(_)
            | Expr::Not(_)
            | Expr::Text(_)
            | Expr::Filter(_)
            | Expr::Saved(_)
            | Expr::Known(_) => Vec::new(),
        });
        if let Some(doubt) = parsed.warnings.iter().cloned().chain(words).next() {
            return Err(invalid(&format!("nothing was deleted: {doubt}\nIf it is meant as text, put it in quotes")));
        }
        let query = Query { filter: self.expand_saved(&parsed.query.filter)?, stages: Stages::default() };
        let snapshot = &self.snapshot_for(&query)?;
        for leaf in query.filter.leaves() {
            if let Expr::Filter(filter) = leaf
                && matches!(filter.field(), Field::Axis(_) | Field::Label(_) | Field::Version(_))
                && among.is_none()
                && !query.filter.positive_leaves().contains(&leaf)
                && !self.has_any_value(snapshot, filter.field())?
            {
                return Err(invalid(&format!(
                    "nothing was deleted: no job has `{}`, so its negation holds for all",
                    filter.field()
                )));
            }
        }
        let parse = |text| AsOf::parse(text).ok_or_else(|| invalid("as_of: pass that of a dry run, unchanged"));
        let given = request.as_of.as_deref().map(parse).transpose()?;
        let now = given.as_ref().map_or_else(Timestamp::now, |as_of| as_of.now);
        let mut search = self.search_without_hits(&query);
        search.now = now;
        let found = whyred_store::search(snapshot, &search)?;
        if found.is_out_of_time {
            return Err(invalid("the query ran out of time (search.timeout), so nothing was deleted; add a filter"));
        } else if found.partial {
            let why = format!("nothing was deleted: {}", found.warnings.join("; "));
            return Err(if found.met_damage { StoreError::Failed(why) } else { StoreError::Unavailable(why) }.into());
        }
        let mut jobs = snapshot.list(&found.jobs)?;
        if let Some(ids) = among {
            jobs &= snapshot.resolve_all(&Vec::from_iter(ids.iter().map(|&(id, _)| id)))?;
        }
        let mut newest_first = snapshot.rows(&jobs)?.sorted(Order::NewestFirst);
        let as_of = match given {
            Some(as_of) => as_of,
            None => AsOf::new(snapshot.settled_arrival()?, now, &newest_first),
        };
        newest_first.retain(|row| as_of.covers(row));
        snapshot.preload(&newest_first.iter().take(JOBS_LISTED).map(|row| row.no).collect())?;
        let listed = newest_first.iter().take(JOBS_LISTED).map(|row| Ok(snapshot.job(row.no)?.summary.clone()));
        let reply = DeleteReply {
            query: parsed.query.to_string(),
            total: newest_first.len() as u64,
            log_bytes: newest_first.iter().map(|row| row.log_bytes).sum(),
            deleted: 0,
            as_of: as_of.to_string(),
            jobs: listed.collect::<Result<_>>()?,
        };
        Ok(MatchedJobs { reply, jobs: newest_first.iter().map(|row| (row.id, row.changed)).collect() })
    }
}

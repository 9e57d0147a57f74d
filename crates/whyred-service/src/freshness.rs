//! Warns, in the answers that a source affects, that the source's data is behind.

use jiff::{SignedDuration, Timestamp};
use whyred_ingester::SourceStatus;
use whyred_model::advice;
use whyred_query::{Expr, Field, Filter, LOWERCASE_REPO_COLUMN};
use whyred_store::{JobQuery, ValueTest};

use crate::error::Result;
use crate::{Service, wording};

/// A polled source is stale once it has missed this many polls, and at least this much time.
const MISSED_POLLS: i64 = 3;
const SHORTEST_DELAY: SignedDuration = SignedDuration::from_secs(10);
/// A shipper repeats a batch that it wants stored, so a refusal that is not repeated for this long is over.
const REFUSAL_LASTS: SignedDuration = SignedDuration::from_mins(15);
/// A source that no daemon has run for this long counts as given up.
const GIVEN_UP_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);

impl Service {
    /// Returns a warning for each source that is behind and could bring jobs that match `filter`.
    pub fn source_warnings(&self, filter: &Expr) -> Result<Vec<String>> {
        let now = Timestamp::now();
        let mut warnings = Vec::new();
        for source in self.ingester.sources()? {
            let is_given_up = !self.ingester.has_reporter(&source.name)
                && source.active_at().is_none_or(|time| now.duration_since(time) > GIVEN_UP_AFTER);
            let Some(delay) = delay(&source, now).filter(|_| !is_given_up) else { continue };
            let subject = match source.name.split_once(':') {
                Some(("github" | "gitlab", scope))
                    if self.repos.overlaps(scope) && self.may_match(filter, scope)? =>
                {
                    format!("the source {}", source.name)
                }
                // The name of a folder is no business of a caller who is limited to some repositories.
                Some(("watch" | "shipper", _)) if self.repos.is_limited() => "a source of logs".to_owned(),
                Some(("watch" | "shipper", _)) => format!("the source {}", source.name),
                _ => continue,
            };
            let advice = if self.repos.is_limited() { String::new() } else { format!("; {}", advice::SEE_STATUS) };
            warnings.push(format!("{subject} {delay}{advice}"));
        }
        Ok(warnings)
    }

    /// Returns the source warnings for an answer about one repository, or about jobs that name none.
    pub fn source_warnings_for(&self, repo: Option<&str>) -> Result<Vec<String>> {
        // No repository has this name, so sources that fetch from repositories are ruled out.
        let filter = Filter::equal_to(&Field::Repo, repo.filter(|repo| !repo.is_empty()).unwrap_or("/"));
        self.source_warnings(&Expr::and(filter.map(Expr::Filter)))
    }

    /// Returns true if `filter` can hold for a job of the repository, owner or group that `scope` names.
    fn may_match(&self, filter: &Expr, scope: &str) -> Result<bool> {
        let each = |parts: &[Expr]| parts.iter().map(|part| self.may_match(part, scope)).collect::<Result<Vec<_>>>();
        Ok(match filter {
            Expr::And(parts) => !each(parts)?.contains(&false),
            Expr::Or(parts) => each(parts)?.contains(&true),
            Expr::Not(inner) => !matches!(&**inner, Expr::Filter(repos) if is_on_repos(repos) && repos.accepts(scope)),
            Expr::Filter(repos) if is_on_repos(repos) => {
                let start = format!("{}/", scope.to_lowercase());
                let is_below = |repo: &String| repo.to_lowercase().starts_with(&start);
                let stored_below =
                    JobQuery::Value(LOWERCASE_REPO_COLUMN.to_owned(), ValueTest::StartsWith(start.clone()));
                repos.accepts(scope)
                    || repos.values().iter().any(is_below)
                    || self.snapshot()?.any(&stored_below.and(JobQuery::passing(repos)))?
            }
            Expr::Text(_) | Expr::Filter(_) | Expr::Saved(_) | Expr::Known(_) => true,
        })
    }
}

fn is_on_repos(filter: &Filter) -> bool {
    *filter.field() == Field::Repo
}

/// Describes how a source is behind, in words that follow its name. Returns `None` if the source is up to date.
fn delay(source: &SourceStatus, now: Timestamp) -> Option<String> {
    let is_older = |time: Option<Timestamp>, age| time.is_some_and(|time| now.duration_since(time) > age);
    let is_failing =
        source.is_failing && !(source.name.starts_with("shipper:") && is_older(source.last_error_at, REFUSAL_LASTS));
    let is_stale = source.interval_seconds.is_some_and(|seconds| {
        let allowed = SignedDuration::from_secs(MISSED_POLLS * i64::from(seconds)).max(SHORTEST_DELAY);
        is_older(source.caught_up_at.or(source.started_at), allowed)
    });
    if !is_failing && !is_stale {
        let missing = match (source.backlog, source.deferred_logs) {
            (0, 0) => None,
            (0, logs) => Some(format!("the logs of {} that did not fail", wording::count(logs, "job"))),
            (runs, _) => Some(wording::count(runs, "older run")),
        };
        return missing
            .filter(|_| source.interval_seconds.is_some())
            .map(|missing| format!("has yet to fetch {missing}"));
    }
    let state = if is_failing { "failing" } else { "stale" };
    let written = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M UTC");
    Some(match source.caught_up_at {
        Some(time) => format!("is {state}, so its jobs since {} may be missing", written(time)),
        None => {
            let start = source.started_at.or(source.last_error_at).unwrap_or(now);
            format!(
                "is {state}, and has not caught up since it started at {}, so its jobs may be missing",
                written(start)
            )
        }
    })
}

//! Handles `/tail`, which follows a query with server-sent events.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use whyred_service::{ServiceError, Tail, TailRequest};
use whyred_store::{Hit, StoreError};

use super::daemon::{Daemon, State};
use super::problem::{ApiResult, CONTENT_TYPE};
use crate::Problem;

const INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// Follow a query
///
/// Each event is a hit: of a job that has come to match, or with the new matching lines of one that did.
#[utoipa::path(get, path = "/tail", params(TailRequest), responses(
    (status = 200, description = "Server-sent events", body = Hit, content_type = "text/event-stream"),
    (status = 400, description = "The query or a parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn tail(daemon: State, Query(request): Query<TailRequest>) -> ApiResult<impl IntoResponse> {
    let permit = daemon.followers.clone().try_acquire_owned().map_err(|_| {
        ServiceError::Busy(format!(
            "{} queries are already being followed (http.max_followers)",
            daemon.access.max_followers
        ))
    })?;
    let (tail, first) = daemon.run_blocking(&daemon.read_permits, |service| Tail::start(service, request)).await?;
    let later = stream::unfold(tail, move |tail| {
        let _held = &permit;
        next_hits(daemon.0.clone(), tail)
    });
    let hits = stream::iter([first]).chain(later).flat_map(stream::iter).map(|hit| Event::default().json_data(hit));
    Ok(Sse::new(stream::iter([Ok(Event::default().comment("following"))]).chain(hits)).keep_alive(KeepAlive::default()))
}

/// Waits one interval and returns the new hits. Returns None to end the stream.
async fn next_hits(daemon: Arc<Daemon>, mut tail: Tail) -> Option<(Vec<Hit>, Tail)> {
    tokio::time::sleep(INTERVAL).await;
    if *daemon.is_stopping.borrow() || !daemon.is_still_admitted() {
        return None;
    }
    let polled = daemon.run_blocking(&daemon.read_permits, |service| Ok((tail.poll(service), tail))).await;
    let (error, tail) = match polled.inspect_err(|error| tracing::error!(%error, "cannot follow a query")).ok()? {
        (Ok(hits), tail) => return Some((hits, tail)),
        (Err(error), tail) => (error, tail),
    };
    tracing::error!(%error, "cannot follow a query");
    // What was out of reach is still due at the next poll.
    let is_transient = matches!(error, ServiceError::Store(StoreError::Unavailable(_) | StoreError::Outdated));
    if !is_transient {
        return None;
    }
    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    Some((Vec::new(), tail))
}

//! `/tail`

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use whyred_store::{Hit, StoreError};

use super::problem::CONTENT_TYPE;
use super::{Daemon, State};
use crate::error::Result;
use crate::{Problem, ServiceError, Tail, TailRequest};

const INTERVAL: Duration = Duration::from_millis(100);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// Follow a query
///
/// Each event is a hit: of a job that has come to match, or with the new matching lines of one that did.
#[utoipa::path(get, path = "/tail", params(TailRequest), responses(
    (status = 200, description = "Server-sent events", body = Hit, content_type = "text/event-stream"),
    (status = 400, description = "The query or a parameter is not valid", body = Problem, content_type = CONTENT_TYPE),
))]
pub(super) async fn tail(daemon: State, Query(request): Query<TailRequest>) -> Result<impl IntoResponse> {
    let place = daemon.followers.clone().try_acquire_owned().map_err(|_| {
        ServiceError::Busy(format!(
            "{} queries are already being followed (http.max_followers)",
            daemon.access.max_followers
        ))
    })?;
    let (tail, first) = daemon.in_turn(&daemon.read_turns, |service| Tail::start(service, request)).await?;
    let later = stream::unfold(tail, move |tail| {
        let _held = &place;
        next_hits(daemon.0.clone(), tail)
    });
    let hits = stream::iter([first]).chain(later).flat_map(stream::iter).map(|hit| Event::default().json_data(hit));
    Ok(Sse::new(stream::iter([Ok(Event::default().comment("following"))]).chain(hits)).keep_alive(KeepAlive::default()))
}

/// None ends the stream.
async fn next_hits(daemon: Arc<Daemon>, mut tail: Tail) -> Option<(Vec<Hit>, Tail)> {
    tokio::time::sleep(INTERVAL).await;
    if *daemon.is_stopping.borrow() || !daemon.is_still_admitted() {
        return None;
    }
    let polled = daemon.in_turn(&daemon.read_turns, |service| Ok((tail.poll(service), tail))).await;
    let (error, tail) = match polled.inspect_err(|error| tracing::error!(%error, "cannot follow a query")).ok()? {
        (Ok(hits), tail) => return Some((hits, tail)),
        (Err(error), tail) => (error, tail),
    };
    tracing::error!(%error, "cannot follow a query");
    // What was out of reach is still due at the next poll.
    let may_pass = matches!(error, ServiceError::Store(StoreError::Unavailable(_) | StoreError::Outdated));
    if may_pass {
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }
    may_pass.then_some((Vec::new(), tail))
}

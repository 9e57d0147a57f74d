//! Gives each request an id, a span in the log, and its place in the metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use prometheus::IntCounter;
use tracing::Instrument;
use tracing::field::Empty;

use super::daemon::Shared;

const ID_HEADER: &str = "x-request-id";
/// Long enough for a proxy's id, and too short for a token.
const MAX_ID_LENGTH: usize = 64;

/// Increments a counter if the request is dropped before its reply.
struct Unanswered<'a>(Option<&'a IntCounter>);

/// Runs a request in a span with its id, records its status and duration, and returns the id in a header.
pub(super) async fn observe(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let is_plain = |id: &&str| {
        (1..=MAX_ID_LENGTH).contains(&id.len())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.=".contains(&byte))
    };
    let given = request.headers().get(ID_HEADER).and_then(|id| id.to_str().ok()).filter(is_plain);
    let id = given.map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
    // The route stands for the path and the query string, which hold whatever people send.
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);
    let span = tracing::error_span!("request", id, method = %request.method(), route, token = Empty);
    let started = Instant::now();
    let mut unanswered = Unanswered(Some(&shared.metrics.abandoned));
    let mut response = next.run(request).instrument(span.clone()).await;
    unanswered.0 = None;
    shared.metrics.count(route, response.status(), started.elapsed());
    span.in_scope(|| {
        tracing::debug!(status = response.status().as_u16(), ms = started.elapsed().as_millis() as u64, "answered")
    });
    response.headers_mut().insert(ID_HEADER, HeaderValue::try_from(id).expect("it is plain"));
    response
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(counter) = self.0 {
            counter.inc();
        }
    }
}

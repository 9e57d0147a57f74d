//! Provides helpers for the headers and the body of a request.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use futures_util::StreamExt;

const DRAIN_TIME: Duration = Duration::from_secs(10);

/// Reads and discards the body of a refused request. A client that is cut off while it sends would see a broken
/// connection instead of the answer.
pub(super) async fn drain(headers: &HeaderMap, body: Body) {
    if !headers.contains_key(header::EXPECT) {
        let pieces = body.into_data_stream().take_while(|piece| std::future::ready(piece.is_ok()));
        _ = tokio::time::timeout(DRAIN_TIME, pieces.count()).await;
    }
}

/// Returns a header's value. A value that is not ASCII becomes `?`, which matches nothing.
pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().unwrap_or("?"))
}

/// Returns true if the header `name` lists the media type of HTML.
pub(super) fn has_html(headers: &HeaderMap, name: &str) -> bool {
    text(headers, name).is_some_and(|kinds| kinds.contains("text/html"))
}

//! Handles `/es`, which imitates as much of Elasticsearch's API as log shippers need.

use std::convert::Infallible;
use std::iter::repeat_n;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router, middleware};
use futures_util::stream;
use serde_json::json;
use whyred_formats::shipped::bulk::{Documents, Item};
use whyred_ingester::{Batch, BatchOutcome, RecordOutcome, push_run_length};
use whyred_service::{Result, Service, ServiceError};

use super::daemon::{Daemon, State};
use super::problem::for_shipper;

const SOURCE: &str = "shipper:bulk";
/// The version of Elasticsearch that is reported. Shippers choose their dialect by it.
const VERSION: &str = "8.19.0";
/// The paths that shippers set up or look at before they send. All such requests succeed and have no effect.
const SET_UP_PATHS: [&str; 8] =
    ["_ilm", "_index_template", "_template", "_component_template", "_ingest", "_nodes", "_data_stream", "_cat"];

/// A reply is written in pieces of about this size, since the reply to a large batch can be larger than the batch.
const REPLY_PIECE_BYTES: usize = 64 << 10;

/// The index and the document id that a request's path names.
struct Target {
    /// The name of the index, or an empty string if the path names none.
    index: String,
    /// The `_id` of a single document.
    id: Option<String>,
    is_bulk: bool,
}

pub(super) fn routes() -> Router {
    let add_product_header = |mut response: Response| async {
        // Elastic's own clients refuse a server without it.
        response.headers_mut().insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
        response
    };
    let router = Router::new().route("/es", any(answer)).route("/es/", any(answer)).route("/es/{*path}", any(answer));
    router.route_layer(middleware::map_response(add_product_header))
}

/// Dispatches a request below `/es` by its path, and sends errors in Elasticsearch's form.
async fn answer(
    daemon: State,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let path: Vec<&str> = uri.path().split('/').filter(|part| !part.is_empty()).skip(1).collect();
    let is_write = [Method::POST, Method::PUT].contains(&method);
    let index = path.first().filter(|first| !first.starts_with('_')).copied().unwrap_or_default().to_owned();
    let json_reply = |body: serde_json::Value| Ok(Json(body).into_response());
    let reply = match path[..] {
        [] => {
            let version = json!({"number": VERSION, "build_flavor": "default"});
            json_reply(json!({"name": "whyred", "cluster_name": "whyred", "version": version}))
        }
        ["_cluster", "health", ..] => json_reply(json!({"status": "green"})),
        ["_license"] => {
            let license = json!({"uid": "00000000-0000-0000-0000-000000000000", "type": "basic", "status": "active"});
            json_reply(json!({"license": license}))
        }
        [first, ..] if SET_UP_PATHS.contains(&first) => json_reply(json!({})),
        [.., "_bulk"] if is_write => {
            write(&daemon, peer, &headers, body, Target { index, id: None, is_bulk: true }).await
        }
        _ if is_write && is_document_path(&path) => {
            let id = path.get(2).map(|&id| id.to_owned());
            write(&daemon, peer, &headers, body, Target { index, id, is_bulk: false }).await
        }
        _ => Err(ServiceError::NotFound(
            "whyred only takes logs here, as at /es/_bulk; to search, use /api/v1/search".to_owned(),
        )),
    };
    reply.unwrap_or_else(|error| {
        let (head, reason) = for_shipper(error);
        let body = json!({"error": {"type": "whyred_exception", "reason": reason}, "status": head.status.as_u16()});
        (head, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    })
}

/// Returns true for a path that takes one document, such as `INDEX/_doc`, `INDEX/_create/ID` or `INDEX/TYPE`.
fn is_document_path(path: &[&str]) -> bool {
    match path {
        [index, "_doc" | "_create"] | [index, "_doc" | "_create", _] => !index.starts_with('_'),
        [index, kind] => !index.starts_with('_') && !kind.starts_with('_'),
        _ => false,
    }
}

/// Stores a bulk request or a single document, and replies as Elasticsearch would.
async fn write(
    daemon: &Arc<Daemon>,
    peer: SocketAddr,
    headers: &HeaderMap,
    body: Body,
    Target { index, id, is_bulk }: Target,
) -> Result<Response> {
    let shared = daemon.clone();
    let started = Instant::now();
    let ship = move |service: &Service, body: Vec<u8>| {
        let shipping = &shared.sources.shipping;
        let peer = peer.ip().to_string();
        let documents = Documents {
            message_fields: &shipping.message_fields,
            is_wanted: &|name| shipping.wants(name),
            index: &index,
        };
        let mut batch = Batch::new(shipping, service.ingester(), SOURCE, &peer, service.repos());
        let mut actions = Vec::new();
        if is_bulk {
            for Item { action, record } in documents.read_bulk(&body) {
                push_run_length(&mut actions, action);
                batch.add(record);
            }
        } else {
            batch.add(documents.read_one(&body, id));
        }
        Ok((actions, batch.store(body)?))
    };
    let shipped = daemon.with_pushed_body(headers, body, 1, ship).await;
    let (actions, outcomes) = shipped.inspect_err(|error| daemon.service.ingester().reporter(SOURCE).fail(error))?;
    if is_bulk && headers.get(header::USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Fluent-Bit")) {
        return Ok(reply_for_fluent_bit(started));
    } else if is_bulk {
        return Ok(bulk_reply(started, actions, outcomes));
    }
    match outcomes.run_lengths[0].0 {
        RecordOutcome::Stored => Ok((StatusCode::CREATED, Json(json!({"result": "created"}))).into_response()),
        RecordOutcome::Repeated => Ok(Json(json!({"result": "noop"})).into_response()),
        RecordOutcome::Conflicting => Err(ServiceError::InUse(BatchOutcome::CONFLICT.to_owned())),
        RecordOutcome::Rejected(reason) => Err(ServiceError::Invalid(outcomes.reasons[reason as usize].clone())),
    }
}

/// Fluent Bit reads only `errors`. It sends the whole batch again, for ever, if that is true or if the reply is over its
/// buffer of 512 kB. So it gets no items, and a rejected record shows only in the source's status.
fn reply_for_fluent_bit(started: Instant) -> Response {
    let body = format!(r#"{{"took":{},"errors":false,"items":[]}}"#, started.elapsed().as_millis());
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Streams the reply to a bulk request. `actions` has the action of each item, run-length encoded.
fn bulk_reply(
    started: Instant,
    actions: Vec<(&'static str, u32)>,
    BatchOutcome { run_lengths, reasons }: BatchOutcome,
) -> Response {
    let has_errors = run_lengths
        .iter()
        .any(|(outcome, _)| matches!(outcome, RecordOutcome::Conflicting | RecordOutcome::Rejected(_)));
    let error = |status: u16, kind: &str, reason: &str| {
        json!({"status": status, "error": {"type": kind, "reason": reason}}).to_string()
    };
    let conflict = error(409, "version_conflict_engine_exception", BatchOutcome::CONFLICT);
    let rejections = Vec::from_iter(reasons.iter().map(|reason| error(400, "document_parsing_exception", reason)));
    let actions = actions.into_iter().flat_map(|(action, count)| repeat_n(action, count as usize));
    let mut items =
        actions.zip(run_lengths.into_iter().flat_map(|(outcome, count)| repeat_n(outcome, count as usize))).enumerate();
    // Shippers look for `errors` and `items` next to each other, in this order.
    let mut start = Some(format!(r#"{{"took":{},"errors":{has_errors},"items":["#, started.elapsed().as_millis()));
    let mut pieces = std::iter::from_fn(move || {
        let mut piece = start.take()?;
        while piece.len() < REPLY_PIECE_BYTES {
            let Some((position, (action, outcome))) = items.next() else { return Some(piece + "]}") };
            let result = match outcome {
                RecordOutcome::Stored => r#"{"status":201}"#,
                RecordOutcome::Repeated => r#"{"status":200,"result":"noop"}"#,
                RecordOutcome::Conflicting => &conflict,
                RecordOutcome::Rejected(reason) => &rejections[reason as usize],
            };
            piece.extend([if position > 0 { "," } else { "" }, "{\"", action, "\":", result, "}"]);
        }
        start = Some(String::new());
        Some(piece)
    })
    .peekable();
    let first = pieces.next().unwrap_or_default();
    let body = match pieces.peek() {
        None => Body::from(first),
        Some(_) => Body::from_stream(stream::iter([first].into_iter().chain(pieces).map(Ok::<_, Infallible>))),
    };
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

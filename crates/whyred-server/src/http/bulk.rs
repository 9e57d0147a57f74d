//! `/es`: as much of Elasticsearch as log shippers need.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router, middleware};
use serde::Serialize;
use serde_json::{Value, json};
use whyred_formats::shipped::bulk::{self, Item};

use super::problem::for_shipper;
use super::{Daemon, State};
use crate::error::Result;
use crate::{Service, ServiceError};

const SOURCE: &str = "shipper:bulk";
/// Shippers choose their dialect by it.
const VERSION: &str = "8.19.0";
/// What shippers set up or look at before they send. All of it is accepted and has no effect.
const SET_UP_PATHS: [&str; 8] =
    ["_ilm", "_index_template", "_template", "_component_template", "_ingest", "_nodes", "_data_stream", "_cat"];

/// Shippers look for `errors` and `items` next to each other, in this order.
#[derive(Serialize)]
struct BulkReply {
    took: u128,
    errors: bool,
    items: Vec<Value>,
}

pub(super) fn routes() -> Router {
    let sign = |mut response: Response| async {
        // Elastic's own clients refuse a server without it.
        response.headers_mut().insert("x-elastic-product", HeaderValue::from_static("Elasticsearch"));
        response
    };
    let router =
        ["/es", "/es/", "/es/{*path}"].into_iter().fold(Router::new(), |router, path| router.route(path, any(answer)));
    router.route_layer(middleware::map_response(sign))
}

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
    let reply = match path[..] {
        [] => Ok(Json(json!({"name": "whyred", "cluster_name": "whyred", "version": {"number": VERSION, "build_flavor": "default"}})).into_response()),
        ["_cluster", "health", ..] => Ok(Json(json!({"status": "green"})).into_response()),
        ["_license"] => Ok(Json(json!({"license": {"uid": "00000000-0000-0000-0000-000000000000", "type": "basic", "status": "active"}})).into_response()),
        [first, ..] if SET_UP_PATHS.contains(&first) => Ok(Json(json!({})).into_response()),
        [.., "_bulk"] if is_write => write(&daemon, peer, &headers, body, true).await,
        [_, "_doc" | "_create", _] | [_, _] if is_write && !path[0].starts_with('_') && (!path[1].starts_with('_') || ["_doc", "_create"].contains(&path[1])) => write(&daemon, peer, &headers, body, false).await,
        _ => Err(ServiceError::NotFound("whyred only takes logs here, as at /es/_bulk; to search, use /api/v1/search".to_owned())),
    };
    reply.unwrap_or_else(|error| {
        let (head, reason) = for_shipper(error);
        let body = json!({"error": {"type": "whyred_exception", "reason": reason}, "status": head.status.as_u16()});
        (head, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
    })
}

async fn write(
    daemon: &Arc<Daemon>,
    peer: SocketAddr,
    headers: &HeaderMap,
    body: Body,
    is_bulk: bool,
) -> Result<Response> {
    let (shared, started) = (daemon.clone(), Instant::now());
    let ship = move |service: &Service, body: Vec<u8>| {
        let shipping = &shared.sources.shipping;
        let items = if is_bulk {
            bulk::read(&body, &shipping.message_fields)
        } else {
            vec![Item { action: String::new(), record: bulk::read_document(&body, &shipping.message_fields) }]
        };
        let (actions, records): (Vec<String>, _) = items.into_iter().map(|item| (item.action, item.record)).unzip();
        Ok((actions, shipping.ship(&service.inlet, SOURCE, &peer.ip().to_string(), &service.repos, records)?))
    };
    let shipped = daemon.take_push(headers, body, ship).await;
    let (actions, mut rejections) = shipped.inspect_err(|error| daemon.service.inlet.gauge(SOURCE).fail(error))?;
    if !is_bulk {
        let created = (StatusCode::CREATED, Json(json!({"result": "created"}))).into_response();
        return rejections.remove(0).map_or(Ok(created), |why| Err(ServiceError::Invalid(why)));
    }
    let item = |(action, rejection): (String, &Option<String>)| match rejection {
        None => json!({action: {"status": 201}}),
        Some(reason) => {
            json!({action: {"status": 400, "error": {"type": "document_parsing_exception", "reason": reason}}})
        }
    };
    let (errors, items) =
        (rejections.iter().any(Option::is_some), actions.into_iter().zip(&rejections).map(item).collect());
    Ok(Json(BulkReply { took: started.elapsed().as_millis(), errors, items }).into_response())
}

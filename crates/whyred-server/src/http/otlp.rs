//! Handles `/v1/logs`, which takes OpenTelemetry's logs as OTLP over HTTP.

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use whyred_formats::shipped::otlp::Encoding;
use whyred_ingester::Batch;
use whyred_service::{Service, ServiceError};

use super::daemon::State;
use super::problem::for_shipper;

const SOURCE: &str = "shipper:otlp";

/// Stores a batch of log records, and replies in the request's encoding, which is protobuf or JSON.
pub(super) async fn export(
    daemon: State,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let is_protobuf =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("protobuf")));
    let encoding = if is_protobuf { Encoding::Protobuf } else { Encoding::Json };
    let shared = daemon.0.clone();
    let reporter = daemon.service.ingester().reporter(SOURCE);
    let ship = move |service: &Service, body: Vec<u8>| {
        let shipping = &shared.sources.shipping;
        let peer = peer.ip().to_string();
        let mut batch = Batch::new(shipping, service.ingester(), SOURCE, &peer, service.repos());
        encoding
            .read(&body, &|name| shipping.wants(name), &mut |record| batch.add(record))
            .map_err(ServiceError::Invalid)?;
        Ok(batch.store(body)?)
    };
    let kind = [(header::CONTENT_TYPE, encoding.content_type())];
    match daemon.with_pushed_body(&headers, body, 1, ship).await {
        Ok(outcomes) => (StatusCode::OK, kind, encoding.success(outcomes.rejections())).into_response(),
        Err(error) => {
            reporter.fail(&error);
            let (head, why) = for_shipper(error);
            (head, kind, encoding.failure(why)).into_response()
        }
    }
}

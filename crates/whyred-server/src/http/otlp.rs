//! `/v1/logs`: OTLP over HTTP.

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use whyred_formats::shipped::otlp::Encoding;

use whyred_ingester::Batch;

use super::State;
use super::problem::for_shipper;
use crate::{Service, ServiceError};

const SOURCE: &str = "shipper:otlp";

pub(super) async fn export(
    daemon: State,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let is_protobuf =
        headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("protobuf")));
    let encoding = if is_protobuf { Encoding::Protobuf } else { Encoding::Json };
    let (shared, gauge) = (daemon.0.clone(), daemon.service.inlet.gauge(SOURCE));
    let ship = move |service: &Service, body: Vec<u8>| {
        let (shipping, peer) = (&shared.sources.shipping, peer.ip().to_string());
        let mut batch = Batch::new(shipping, &service.inlet, SOURCE, &peer, &service.repos);
        encoding
            .read(&body, &|name| shipping.wants(name), &mut |record| batch.add(record))
            .map_err(ServiceError::Invalid)?;
        Ok(batch.store(body)?)
    };
    let kind = [(header::CONTENT_TYPE, encoding.content_type())];
    match daemon.take_push(&headers, body, 1, ship).await {
        Ok(fates) => (StatusCode::OK, kind, encoding.success(fates.rejections())).into_response(),
        Err(error) => {
            gauge.fail(&error);
            let (head, why) = for_shipper(error);
            (head, kind, encoding.failure(why)).into_response()
        }
    }
}

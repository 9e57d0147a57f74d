//! Sends errors as `application/problem+json`, except where a shipper's protocol has its own form.

use axum::Json;
use axum::extract::{Request, State};
use axum::http::response::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytesize::ByteSize;
use whyred_service::ServiceError;

use crate::Problem;

pub(super) const CONTENT_TYPE: &str = "application/problem+json";
pub(super) const MAX_REFUSAL_BYTES: usize = 8 << 20;
const RETRY_SECONDS: u32 = 5;

/// The result of a handler.
pub(super) type ApiResult<T> = Result<T, ApiError>;

/// An error of the service, which is sent as a [`Problem`].
pub(super) struct ApiError(pub(super) ServiceError);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        if status.is_server_error() {
            tracing::error!(detail = self.detail, "request failed");
        }
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], Json(self)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, RETRY_SECONDS.into());
        } else if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl<E: Into<ServiceError>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        Problem::from(self.0).into_response()
    }
}

/// Returns the head of an error reply to a shipper, and the message for its body. Shippers drop a batch on a 500, so
/// each error of the store becomes a 503.
pub(super) fn for_shipper(error: ServiceError) -> (Parts, String) {
    let mut problem = Problem::from(error);
    if problem.status == StatusCode::INTERNAL_SERVER_ERROR {
        problem.status = StatusCode::SERVICE_UNAVAILABLE.as_u16();
    }
    let why = problem.detail.clone();
    let (mut head, _) = problem.into_response().into_parts();
    head.headers.remove(header::CONTENT_TYPE);
    (head, why)
}

/// Rewrites the plain-text errors that axum's router and extractors give.
pub(super) async fn as_problems(State(max_request_size): State<u64>, request: Request, next: Next) -> Response {
    let method = request.method().clone();
    let path = request.uri().path().to_owned();
    let response = next.run(request).await;
    let status = response.status();
    let is_plain =
        response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind.as_bytes().starts_with(b"text/plain"));
    if status.as_u16() < 400 || !is_plain {
        return response;
    }
    let detail = match status {
        StatusCode::NOT_FOUND => format!("there is no route {path}; /api/v1/openapi.json lists them"),
        StatusCode::METHOD_NOT_ALLOWED => {
            format!("{path} does not take {method}; the Allow header lists what it takes")
        }
        StatusCode::PAYLOAD_TOO_LARGE => {
            format!("the body of this request can be at most {} (http.max_request_size)", ByteSize(max_request_size))
        }
        _ => String::from_utf8_lossy(
            &axum::body::to_bytes(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default(),
        )
        .into_owned(),
    };
    Problem::new(status, detail).into_response()
}

/// Converts an error in reading a request's body. A sender that stalled is told to try again.
pub(super) fn body_read_error(error: axum::Error) -> ServiceError {
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    match causes.any(|cause| cause.is::<tower_http::timeout::TimeoutError>()) {
        true => ServiceError::Busy("the body stalled for too long (http.idle_timeout)".to_owned()),
        false => ServiceError::Invalid(format!("the body broke off: {error}")),
    }
}

/// Reads a JSON body whatever its content type, since `curl -d` sends another.
pub(super) fn json_body<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, ServiceError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    Json::from_bytes(body).map(|Json(value)| value).map_err(|rejection| ServiceError::Invalid(rejection.body_text()))
}

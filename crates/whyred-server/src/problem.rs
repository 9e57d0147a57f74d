//! Defines the body of an error reply, and maps each error of the service to an HTTP status.

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_formats::Secrets;
use whyred_ingester::AppendError;
use whyred_service::ServiceError;
use whyred_store::StoreError;

/// An error, as RFC 9457 lays it out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: String,
    pub title: String,
    pub status: u16,
    /// What went wrong and what to change. For a query it ends with the query and a line of carets.
    pub detail: String,
    /// The line of the query that has the fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The fault's place in `query`, as UTF-8 byte offsets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<[usize; 2]>,
    /// For an append that does not fit, how many bytes its stream has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

impl Problem {
    /// Builds a problem, and masks any secrets in `detail`.
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self {
            kind: "about:blank".to_owned(),
            title,
            status: status.as_u16(),
            detail: Secrets::default().masked(&detail.into()).into_owned(),
            query: None,
            span: None,
            offset: None,
        }
    }
}

impl From<ServiceError> for Problem {
    fn from(error: ServiceError) -> Self {
        let status = match &error {
            ServiceError::Query(_) | ServiceError::Invalid(_) => StatusCode::BAD_REQUEST,
            ServiceError::NotFound(_) => StatusCode::NOT_FOUND,
            ServiceError::Unauthorized(_) => StatusCode::UNAUTHORIZED,
            ServiceError::Forbidden(_) | ServiceError::Append(AppendError::OutOfBounds(_)) => StatusCode::FORBIDDEN,
            ServiceError::InUse(_) | ServiceError::Append(AppendError::Conflict { .. }) => StatusCode::CONFLICT,
            ServiceError::TooLarge(_) | ServiceError::Append(AppendError::LongLine(_)) => StatusCode::PAYLOAD_TOO_LARGE,
            ServiceError::Unreadable(_) => StatusCode::UNPROCESSABLE_ENTITY,
            ServiceError::Busy(_) | ServiceError::Append(AppendError::TooManyStreams(_)) => {
                StatusCode::TOO_MANY_REQUESTS
            }
            ServiceError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            ServiceError::Store(store_error) | ServiceError::Append(AppendError::Store(store_error)) => {
                match store_error {
                    StoreError::Full | StoreError::Unavailable(_) | StoreError::Outdated | StoreError::OutOfTime => {
                        StatusCode::SERVICE_UNAVAILABLE
                    }
                    StoreError::OverLimit(_) => StatusCode::BAD_REQUEST,
                    StoreError::Damaged(_) | StoreError::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
                }
            }
        };
        let mut problem = Self::new(status, error.to_string());
        if let ServiceError::Query(error) = &error {
            problem.query = Some(Secrets::default().masked(&error.line).into_owned());
            problem.span = Some([error.span.start, error.span.end]);
        }
        if let ServiceError::Append(AppendError::Conflict { stored, .. }) = error {
            problem.offset = Some(stored);
        }
        problem
    }
}

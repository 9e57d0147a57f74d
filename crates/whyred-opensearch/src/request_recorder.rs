//! Records how the S3 client's latest request ended, so that an error at start-up can name the setting at fault.
//!
//! `object_store` keeps the status and body of a failed request in a private type, to which no error can be downcast.
//! They are therefore read from the HTTP response, before `object_store` sees it.

use std::sync::Arc;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use parking_lot::Mutex;
use reqwest::StatusCode;

/// All paths of the EC2 instance metadata service start with this prefix.
const INSTANCE_METADATA_PATH: &str = "/latest/";

/// How one HTTP request ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RequestOutcome {
    /// True if the request asked for the machine's role, which the client does when it has no key.
    pub(crate) is_for_instance_role: bool,
    /// The status of the response, or None if no response came.
    pub(crate) status: Option<StatusCode>,
    /// The error code in the response, if it is one that points to a setting.
    pub(crate) code: Option<S3ErrorCode>,
}

/// The error codes of the S3 protocol that point to a setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum S3ErrorCode {
    NoSuchBucket,
    /// S3 sends this code when a request was signed for the wrong region.
    AuthorizationHeaderMalformed,
}

/// A connector for `object_store` whose clients record the outcome of each request. Clones share the record.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestRecorder {
    latest: Arc<Mutex<RequestOutcome>>,
}

/// The default HTTP client of `object_store`, wrapped so that it reports to a [`RequestRecorder`].
#[derive(Debug)]
struct RecordingClient {
    inner: HttpClient,
    recorder: RequestRecorder,
}

impl RequestRecorder {
    /// Returns the outcome of the latest request. It is only meaningful while requests are sent one at a time.
    pub(crate) fn latest(&self) -> RequestOutcome {
        *self.latest.lock()
    }
}

impl HttpConnector for RequestRecorder {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(RecordingClient { inner, recorder: self.clone() }))
    }
}

#[async_trait::async_trait]
impl HttpService for RecordingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_for_instance_role = request.uri().path().starts_with(INSTANCE_METADATA_PATH);
        *self.recorder.latest.lock() = RequestOutcome { is_for_instance_role, status: None, code: None };
        let response = self.inner.execute(request).await?;
        self.recorder.latest.lock().status = Some(response.status());
        // Both codes of interest come with one of these statuses. All other responses pass through unread.
        if !matches!(response.status(), StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND) {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let body = body.bytes().await?;
        self.recorder.latest.lock().code = match code_element(&String::from_utf8_lossy(&body)) {
            Some("NoSuchBucket") => Some(S3ErrorCode::NoSuchBucket),
            Some("AuthorizationHeaderMalformed") => Some(S3ErrorCode::AuthorizationHeaderMalformed),
            _ => None,
        };
        Ok(HttpResponse::from_parts(parts, body.into()))
    }
}

/// Returns the content of the `Code` element of an S3 error document.
pub(crate) fn code_element(xml: &str) -> Option<&str> {
    let (_, rest) = xml.split_once("<Code>")?;
    let (code, _) = rest.split_once("</Code>")?;
    Some(code)
}

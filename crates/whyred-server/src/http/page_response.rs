//! Turns pages and errors into responses for a browser, with the headers that keep a log's text from running as a script.

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use whyred_service::{Result, ServiceError};
use whyred_web::{Frame, Page};

use super::daemon::{Daemon, State};
use super::login;
use super::problem::MAX_REFUSAL_BYTES;
use super::request::has_html;
use crate::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
];

/// Adds the security headers, and turns a bare error into a page if a browser asked.
pub(super) async fn finish(daemon: State, request: Request, next: Next) -> Response {
    let wants_a_page = has_html(request.headers(), "accept");
    let response = next.run(request).await;
    let is_bare_error = response.status().as_u16() >= 400 && !has_html(response.headers(), "content-type");
    secured(if wants_a_page && is_bare_error { daemon.render(error_page(response).await) } else { response })
}

fn secured(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Builds the page for an error response. A handler's error is JSON. The framework's own is text for programmers, so
/// only its status is used.
async fn error_page(response: Response) -> Page {
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let detail = match status {
        StatusCode::NOT_FOUND => "there is no such page",
        StatusCode::METHOD_NOT_ALLOWED => "this address is no page, and only works from the button that leads to it",
        StatusCode::PAYLOAD_TOO_LARGE => "that is more text than whyred takes at once; paste less",
        _ => "this address or form is damaged; go back, reload the page and try again",
    };
    problem_page(&serde_json::from_slice(&body).unwrap_or_else(|_| Problem::new(status, detail)))
}

fn problem_page(problem: &Problem) -> Page {
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "Try again shortly",
        _ if status.is_server_error() => "Something went wrong",
        _ => "That did not work",
    };
    Page::of_message(title, &problem.detail).with_status(status)
}

impl Daemon {
    /// Renders the guard's refusal as a page, which is the login form if a token is missing.
    pub(super) fn refuse_with_page(&self, head: &Parts, refusal: ServiceError) -> Response {
        let (page, sign_in) = match refusal {
            ServiceError::Unauthorized(_) => {
                (whyred_web::login::page(StatusCode::UNAUTHORIZED, login::page_to_return_to(head), None), None)
            }
            other => (problem_page(&Problem::from(other)), Some(login::link(head))),
        };
        secured(respond(page, &Frame { is_demo: self.is_demo, is_signed_in: false, sign_in }))
    }

    /// Turns a page or an error into an HTML response.
    pub(super) fn reply(&self, page: Result<Page>) -> Response {
        self.render(page.unwrap_or_else(|error| {
            if let ServiceError::Store(error) = &error {
                tracing::error!(%error, "cannot draw a page");
            }
            problem_page(&Problem::from(error))
        }))
    }

    fn render(&self, page: Page) -> Response {
        respond(page, &Frame { is_demo: self.is_demo, is_signed_in: self.is_signed_in, sign_in: self.sign_in.clone() })
    }
}

fn respond(page: Page, frame: &Frame) -> Response {
    (page.status(), Html(page.into_html(frame))).into_response()
}

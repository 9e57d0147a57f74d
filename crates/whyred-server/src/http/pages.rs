//! Routes the web pages, and sets the headers that keep a log's text from running as a script in them.

use std::sync::Arc;

use axum::extract::{Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Form, Json, Router};
use serde::de::DeserializeOwned;
use whyred_service::{Result, Service, ServiceError};
use whyred_web::saved::{self, Fields, Submitted};
use whyred_web::{
    Page, assets, comparison, completion, failures, history, job, pasted_address, run, search, status, test_list,
    test_page,
};

use super::daemon::{Daemon, State};
use super::login;
use super::problem::{ApiError, ApiResult, MAX_REFUSAL_BYTES};
use super::request::has_html;
use crate::Problem;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
];

pub(super) fn routes() -> Router {
    Router::new()
        .route("/", get(search_page).post(search_page))
        .route("/complete", post(complete))
        .route("/runs/{id}", page_of(run::page))
        .route("/runs/{id}/comment", get(comment))
        .route("/jobs/{id}", page_of(job::page))
        .route("/jobs/{id}/diff", page_of(comparison::page))
        .route("/jobs/{id}/lines", fragment(job::lines, Html))
        .route("/jobs/{id}/find", fragment(job::find, Json))
        .route("/jobs/{id}/elsewhere", fragment(job::elsewhere, |link| Redirect::to(&link)))
        .route("/failures", page(failures::list))
        .route("/failures/{signature}", page_of(failures::one).post(make_known))
        .route("/tests", page(test_list::page))
        .route("/tests/history", page(test_page::page))
        .route("/history", page(history::page))
        .route("/saved", page(saved::list))
        .route("/saved/edit", page(saved::edit))
        .route("/saved/save", form(saved::save))
        .route("/saved/delete", form(saved::delete))
        .route("/status", get(|daemon: State| async move { daemon.show(status::page).await }))
        .route("/login", get(login::form).post(login::sign_in))
        .route("/logout", post(login::sign_out))
        .route("/assets/{version}/{name}", get(asset))
        .fallback(missing)
        .layer(middleware::from_fn(finish))
}

/// Builds the route of a page. It also takes a POST, for a query that is too long for a URL.
fn page<P: DeserializeOwned + Send + 'static>(render: fn(&Service, &P) -> Result<Page>) -> MethodRouter {
    let handler = move |daemon: State, Form(parameters): Form<P>| async move {
        daemon.show(move |service| render(service, &parameters)).await
    };
    get(handler).post(handler)
}

/// Builds the route of a page that has an id in its path.
fn page_of<P: DeserializeOwned + Send + 'static>(render: fn(&Service, &str, &P) -> Result<Page>) -> MethodRouter {
    get(move |daemon: State, Path(id): Path<String>, Query(parameters): Query<P>| async move {
        daemon.show(move |service| render(service, &id, &parameters)).await
    })
}

/// Builds the route of a fragment that a job's page fetches. `reply` turns the result into a response.
fn fragment<T: Send + 'static, R: IntoResponse + 'static>(
    work: fn(&Service, &str, &job::Parameters) -> Result<T>,
    reply: fn(T) -> R,
) -> MethodRouter {
    get(move |daemon: State, Path(id): Path<String>, Query(parameters): Query<job::Parameters>| async move {
        daemon
            .run_blocking(&daemon.read_permits, move |service| work(service, &id, &parameters))
            .await
            .map(reply)
            .map_err(ApiError)
    })
}

/// Builds the route that a form is submitted to.
fn form(submit: fn(&Service, &Fields) -> Result<Submitted>) -> MethodRouter {
    post(move |daemon: State, Form(fields): Form<Vec<(String, String)>>| async move {
        daemon.submit(move |service| submit(service, &Fields(fields))).await
    })
}

/// Answers the search box: with the run that a pasted address names, or else with the results of the query.
async fn search_page(daemon: State, Form(parameters): Form<search::Parameters>) -> Response {
    let may_store = daemon.may_ingest;
    let answer = move |service: &Service| match pasted_address::link(service, &parameters.q, may_store)? {
        Some(link) => Ok(Submitted::GoTo(link)),
        None => Ok(Submitted::Again(pasted_address::with_note(search::page(service, &parameters)?, &parameters.q))),
    };
    daemon.submit(answer).await
}

async fn complete(daemon: State, Form(parameters): Form<completion::Parameters>) -> impl IntoResponse {
    daemon.call(move |service| completion::complete(service, &parameters)).await
}

async fn comment(daemon: State, Path(id): Path<String>) -> ApiResult<String> {
    let notifiers = daemon.notifiers.clone();
    daemon
        .run_blocking(&daemon.read_permits, move |service| run::comment(service, &id, notifiers.public_url()))
        .await
        .map_err(ApiError)
}

async fn make_known(daemon: State, Path(signature): Path<String>) -> Response {
    let site = daemon.notifiers.url.clone();
    daemon.submit(move |service| failures::make_known(service, &signature, &site).map(Submitted::GoTo)).await
}

async fn asset(Path((_version, name)): Path<(String, String)>) -> Response {
    let Some((kind, content)) = assets::get(&name) else { return StatusCode::NOT_FOUND.into_response() };
    ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], content).into_response()
}

async fn missing(daemon: State, headers: HeaderMap) -> Response {
    if !has_html(&headers, "accept") {
        return StatusCode::NOT_FOUND.into_response();
    }
    daemon.reply(Err(ServiceError::NotFound("there is no such page".to_owned())))
}

/// Adds the security headers, and turns a bare client error into a page if a browser asked.
async fn finish(request: Request, next: Next) -> Response {
    let wants_a_page = has_html(request.headers(), "accept");
    let response = next.run(request).await;
    let is_bare_refusal = response.status().is_client_error() && !has_html(response.headers(), "content-type");
    secured(if wants_a_page && is_bare_refusal { as_page(response).await } else { response })
}

/// Adds the security headers to a response.
pub(super) fn secured(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Renders an error response as a page. An extractor's error is plain text, and a fragment's is JSON.
async fn as_page(refusal: Response) -> Response {
    let status = refusal.status();
    let body = axum::body::to_bytes(refusal.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let plain = |_| Problem::new(status, String::from_utf8_lossy(&body).into_owned());
    let problem = serde_json::from_slice(&body).unwrap_or_else(plain);
    let html = problem_page(&problem).into_html(false, false);
    (status, Html(html)).into_response()
}

fn problem_page(problem: &Problem) -> Page {
    let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    Page::of_problem(status, &problem.title, &problem.detail)
}

impl Daemon {
    async fn show(self: &Arc<Self>, render: impl FnOnce(&Service) -> Result<Page> + Send + 'static) -> Response {
        self.reply(self.run_blocking(&self.read_permits, render).await)
    }

    async fn submit(self: &Arc<Self>, work: impl FnOnce(&Service) -> Result<Submitted> + Send + 'static) -> Response {
        match self.run_blocking(&self.read_permits, work).await {
            Ok(Submitted::GoTo(link)) => Redirect::to(&link).into_response(),
            Ok(Submitted::Again(page)) => self.reply(Ok(page)),
            Err(error) => self.reply(Err(error)),
        }
    }

    /// Renders the guard's refusal as a page, which is the login form if a token is missing.
    pub(super) fn refuse_with_page(&self, head: &Parts, refusal: ServiceError) -> Response {
        let next = head.uri.path_and_query().filter(|_| head.method == Method::GET).map_or("/", |path| path.as_str());
        secured(self.reply(match refusal {
            ServiceError::Unauthorized(_) => Ok(whyred_web::login::page(StatusCode::UNAUTHORIZED, next, None)),
            other => Err(other),
        }))
    }

    /// Turns a page or an error into an HTML response.
    pub(super) fn reply(&self, page: Result<Page>) -> Response {
        let page = page.unwrap_or_else(|error| {
            if let ServiceError::Store(error) = &error {
                tracing::error!(%error, "cannot draw a page");
            }
            problem_page(&Problem::from(error))
        });
        (page.status(), Html(page.into_html(self.is_demo, self.is_signed_in))).into_response()
    }
}

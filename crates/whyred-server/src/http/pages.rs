//! The routes of the web pages, and the headers that keep a log's text from running in them.

use std::sync::Arc;

use axum::extract::{Path, Query, Request};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Form, Json, Router};
use serde::de::DeserializeOwned;

use super::guard::text;
use super::problem::MAX_REFUSAL_BYTES;
use super::{Daemon, State, login};
use crate::error::Result;
use crate::pages::saved::{Fields, Submitted};
use crate::pages::{Page, assets, completion, failures, history, job, run, saved, search, status};
use crate::{Problem, Service, ServiceError};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 3] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
];

pub(super) fn routes() -> Router {
    Router::new()
        .route("/", page(search::page))
        .route("/complete", post(complete))
        .route("/runs/{id}", page_of(run::page))
        .route("/runs/{id}/comment", get(comment))
        .route("/jobs/{id}", page_of(job::page))
        .route("/jobs/{id}/lines", piece(job::lines, Html))
        .route("/jobs/{id}/find", piece(job::find, Json))
        .route("/jobs/{id}/elsewhere", piece(job::elsewhere, |link| Redirect::to(&link)))
        .route("/failures", page(failures::list))
        .route("/failures/{signature}", page_of(failures::one).post(make_known))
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

/// A query too long for a URL is posted.
fn page<P: DeserializeOwned + Send + 'static>(draw: fn(&Service, &P) -> Result<Page>) -> MethodRouter {
    let handler = move |daemon: State, Form(parameters): Form<P>| async move {
        daemon.show(move |service| draw(service, &parameters)).await
    };
    get(handler).post(handler)
}

fn page_of<P: DeserializeOwned + Send + 'static>(draw: fn(&Service, &str, &P) -> Result<Page>) -> MethodRouter {
    get(move |daemon: State, Path(id): Path<String>, Query(parameters): Query<P>| async move {
        daemon.show(move |service| draw(service, &id, &parameters)).await
    })
}

fn piece<T: Send + 'static, R: IntoResponse + 'static>(
    work: fn(&Service, &str, &job::Parameters) -> Result<T>,
    reply: fn(T) -> R,
) -> MethodRouter {
    get(move |daemon: State, Path(id): Path<String>, Query(parameters): Query<job::Parameters>| async move {
        daemon.in_turn(&daemon.read_turns, move |service| work(service, &id, &parameters)).await.map(reply)
    })
}

fn form(submit: fn(&Service, &Fields) -> Result<Submitted>) -> MethodRouter {
    post(move |daemon: State, Form(fields): Form<Vec<(String, String)>>| async move {
        daemon.submit(move |service| submit(service, &Fields(fields))).await
    })
}

async fn complete(daemon: State, Form(parameters): Form<completion::Parameters>) -> impl IntoResponse {
    daemon.call(move |service| completion::complete(service, &parameters)).await
}

async fn comment(daemon: State, Path(id): Path<String>) -> Result<String> {
    let outlets = daemon.outlets.clone();
    daemon.in_turn(&daemon.read_turns, move |service| run::comment(service, &id, outlets.public_url())).await
}

async fn make_known(daemon: State, Path(signature): Path<String>) -> Response {
    let site = daemon.outlets.url.clone();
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

async fn finish(request: Request, next: Next) -> Response {
    let wants_a_page = has_html(request.headers(), "accept");
    let response = next.run(request).await;
    let is_bare_refusal = response.status().is_client_error() && !has_html(response.headers(), "content-type");
    secured(if wants_a_page && is_bare_refusal { as_page(response).await } else { response })
}

pub(super) fn secured(mut response: Response) -> Response {
    response.headers_mut().extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A refusal by an extractor is plain text, and one of a page's piece is JSON.
async fn as_page(refusal: Response) -> Response {
    let status = refusal.status();
    let body = axum::body::to_bytes(refusal.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let plain = |_| Problem::new(status, String::from_utf8_lossy(&body).into_owned());
    (status, Html(Page::of_problem(&serde_json::from_slice(&body).unwrap_or_else(plain)).into_html(false, false)))
        .into_response()
}

pub(super) fn has_html(headers: &HeaderMap, name: &str) -> bool {
    text(headers, name).is_some_and(|kinds| kinds.contains("text/html"))
}

impl Daemon {
    async fn show(self: &Arc<Self>, draw: impl FnOnce(&Service) -> Result<Page> + Send + 'static) -> Response {
        self.reply(self.in_turn(&self.read_turns, draw).await)
    }

    async fn submit(self: &Arc<Self>, work: impl FnOnce(&Service) -> Result<Submitted> + Send + 'static) -> Response {
        match self.in_turn(&self.read_turns, work).await {
            Ok(Submitted::GoTo(link)) => Redirect::to(&link).into_response(),
            Ok(Submitted::Again(page)) => self.reply(Ok(page)),
            Err(error) => self.reply(Err(error)),
        }
    }

    pub(super) fn reply(&self, page: Result<Page>) -> Response {
        let page = page.unwrap_or_else(|error| {
            if let ServiceError::Store(error) = &error {
                tracing::error!(%error, "cannot draw a page");
            }
            Page::of_problem(&Problem::from(error))
        });
        (page.status, Html(page.into_html(self.outlets.is_demo, self.is_signed_in))).into_response()
    }
}

//! Routes the web pages.

use std::sync::Arc;

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router, middleware};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use whyred_service::{Result, Service, ServiceError};
use whyred_web::{
    Outcome, Page, Visit, assets, comparison, completion, deletion, failures, history, job, run, saved, search, status,
    test_list, test_page,
};

use super::daemon::{Daemon, State};
use super::page_parameters::Parameters;
use super::problem::{ApiError, ApiResult};
use super::request::has_html;
use super::{export, login, page_response};

pub(super) fn routes() -> Router {
    Router::new()
        .route("/", get(search_page).post(search_page))
        .route("/complete", post(complete))
        .route("/runs/{id}", page_of(run::page))
        .route("/runs/{id}/comment", get(comment))
        .route("/jobs/{id}", page_of(job::page))
        .route("/jobs/{id}/diff", page_of(comparison::page))
        .route("/jobs/{id}/lines", fragment(job::lines, Html))
        .route("/jobs/{id}/text", fragment(job::text, |text| text))
        .route("/jobs/{id}/find", fragment(job::find, Json))
        .route("/jobs/{id}/elsewhere", fragment(job::elsewhere, |link| Redirect::to(&link)))
        .route("/failures", page(failures::list))
        .route("/failures/{signature}", page_of(failures::one))
        .route("/failures/{signature}/known", post(mark_as_known))
        .route("/tests", page(test_list::page))
        .route("/tests/history", page(test_page::page))
        .route("/history", page(history::page))
        .route("/saved", page(saved::list))
        .route("/saved/edit", page(saved::edit))
        .route("/saved/save", form(saved::save))
        .route("/saved/delete", form(saved::delete))
        .route("/saved/unmark", form(saved::unmark))
        .route("/download", download(export::export))
        .route("/download/failures", download(export::failures))
        .route("/download/tests", download(export::tests))
        .route("/delete", get(ask_to_delete).post(delete))
        .route("/status", get(|daemon: State| async move { daemon.show(status::page).await }))
        .route("/login", get(login::form).post(login::sign_in))
        .route("/logout", post(login::sign_out))
        .route("/assets/{version}/{name}", get(asset))
        .fallback(missing)
        .layer(middleware::from_fn(page_response::finish))
}

/// Builds the route of a page. It also takes a POST, for a query that is too long for a URL.
fn page<P: DeserializeOwned + Send + 'static>(render: fn(Visit<'_>, &P) -> Result<Page>) -> MethodRouter {
    let handler = move |daemon: State, Parameters(parameters): Parameters<P>| async move {
        daemon.show(move |visit| render(visit, &parameters)).await
    };
    get(handler).post(handler)
}

/// Does what [`page`] does, for a page that has an id in its path.
fn page_of<P: DeserializeOwned + Send + 'static>(render: fn(Visit<'_>, &str, &P) -> Result<Page>) -> MethodRouter {
    let handler = move |daemon: State, Path(id): Path<String>, Parameters(parameters): Parameters<P>| async move {
        daemon.show(move |visit| render(visit, &id, &parameters)).await
    };
    get(handler).post(handler)
}

/// Builds the route of a fragment that a job's page fetches. `reply` turns the result into a response.
fn fragment<T: Send + 'static, R: IntoResponse + 'static>(
    work: fn(&Service, &str, &job::Parameters) -> Result<T>,
    reply: fn(T) -> R,
) -> MethodRouter {
    get(move |daemon: State, Path(id): Path<String>, Parameters(parameters): Parameters<job::Parameters>| async move {
        daemon
            .run_blocking(&daemon.read_permits, move |service| work(service, &id, &parameters))
            .await
            .map(reply)
            .map_err(ApiError)
    })
}

/// Builds the route that the form of a saved query is submitted to.
fn form(submit: fn(Visit<'_>, &saved::Fields) -> Result<Outcome>) -> MethodRouter {
    post(move |daemon: State, Parameters(fields): Parameters<saved::Fields>| async move {
        daemon.answer(&daemon.read_permits, move |visit| submit(visit, &fields)).await
    })
}

/// Offers an export of the API to the pages, where its errors are pages too and a long query can be posted.
fn download<P: DeserializeOwned + Send + 'static, F: Future<Output: IntoResponse> + Send + 'static>(
    export: fn(State, Query<P>) -> F,
) -> MethodRouter {
    let handler = move |daemon: State, Parameters(request): Parameters<P>| async move {
        export(daemon, Query(request)).await.into_response()
    };
    get(handler).post(handler)
}

async fn search_page(daemon: State, Parameters(parameters): Parameters<search::Parameters>) -> Response {
    daemon.answer(&daemon.read_permits, move |visit| search::answer(visit, &parameters)).await
}

async fn complete(daemon: State, Parameters(parameters): Parameters<completion::Parameters>) -> impl IntoResponse {
    daemon.call(move |service| completion::complete(service, &parameters)).await
}

async fn comment(daemon: State, Path(id): Path<String>) -> ApiResult<String> {
    let notifiers = daemon.notifiers.clone();
    daemon
        .run_blocking(&daemon.read_permits, move |service| run::comment(service, &id, notifiers.public_url()))
        .await
        .map_err(ApiError)
}

async fn mark_as_known(
    daemon: State,
    Path(signature): Path<String>,
    Parameters(fields): Parameters<saved::Fields>,
) -> Response {
    daemon.answer(&daemon.read_permits, move |visit| saved::mark(visit, &signature, &fields)).await
}

async fn ask_to_delete(daemon: State, Parameters(parameters): Parameters<deletion::Parameters>) -> Response {
    daemon.show(move |visit| deletion::ask(visit, &parameters)).await
}

async fn delete(daemon: State, Parameters(confirmation): Parameters<deletion::Confirmation>) -> Response {
    let work = move |visit: Visit<'_>| deletion::delete(visit, &confirmation).map(Outcome::Show);
    daemon.answer(&daemon.maintenance_permits, work).await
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

impl Daemon {
    async fn show(self: &Arc<Self>, render: impl FnOnce(Visit<'_>) -> Result<Page> + Send + 'static) -> Response {
        self.answer(&self.read_permits, move |visit| render(visit).map(Outcome::Show)).await
    }

    /// Runs the work of a page under one of `permits`, and turns its outcome into a response.
    async fn answer(
        self: &Arc<Self>,
        permits: &Arc<Semaphore>,
        work: impl FnOnce(Visit<'_>) -> Result<Outcome> + Send + 'static,
    ) -> Response {
        let (may, notifiers) = (self.may, self.notifiers.clone());
        match self.run_blocking(permits, move |service| work(Visit { service, may, site: &notifiers.url })).await {
            Ok(Outcome::GoTo(link)) => Redirect::to(&link).into_response(),
            Ok(Outcome::Show(page)) => self.reply(Ok(page)),
            Err(error) => self.reply(Err(error)),
        }
    }
}

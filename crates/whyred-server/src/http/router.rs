//! Maps each path to its handler, and wraps the handlers in middleware.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use axum::{Json, Router, middleware};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::daemon::Daemon;
use super::{
    append, browse, bulk, document, explain, export, guard, health, ingest, maintenance, mcp, observe, otlp, pages,
    problem, pull, saved, search, tail, tokens, webhook,
};

/// Builds the router with all routes and middleware. The last layer sees a request first.
pub(super) fn router(daemon: Arc<Daemon>) -> Router {
    let api = OpenApiRouter::new()
        .routes(routes!(ingest::ingest))
        .routes(routes!(ingest::put_workflows))
        .routes(routes!(append::append))
        .routes(routes!(tail::tail))
        .routes(routes!(search::search, search::search_by_post))
        .routes(routes!(export::export))
        .routes(routes!(export::failures))
        .routes(routes!(export::tests))
        .routes(routes!(saved::alerts))
        .routes(routes!(browse::job))
        .routes(routes!(browse::log))
        .routes(routes!(browse::diff))
        .routes(routes!(browse::run))
        .routes(routes!(explain::explain))
        .routes(routes!(explain::explain_runs))
        .routes(routes!(explain::failures))
        .routes(routes!(explain::tests))
        .routes(routes!(explain::failure))
        .routes(routes!(maintenance::reindex))
        .routes(routes!(maintenance::check))
        .routes(routes!(maintenance::delete))
        .routes(routes!(maintenance::backup))
        .routes(routes!(tokens::list_tokens, tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(browse::fields))
        .routes(routes!(browse::field_values))
        .routes(routes!(browse::status))
        .routes(routes!(saved::list_saved, saved::import_saved))
        .routes(routes!(saved::get_saved, saved::put_saved, saved::remove_saved))
        .routes(routes!(saved::saved_results));
    let (router, document) = OpenApiRouter::new().nest("/api/v1", api).split_for_parts();
    router
        .route("/api/v1/openapi.json", get(Json(document::completed(document))))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(health::ready))
        .route("/metrics", get(health::metrics))
        .route("/webhooks/github", post(webhook::receive))
        .route("/v1/logs", post(otlp::export))
        .route("/internal/files", post(ingest::ingest_files))
        .route("/internal/marks", get(pull::checkpoints))
        .route("/internal/deliveries", post(pull::deliver))
        .merge(bulk::routes())
        .route("/mcp", any(mcp::answer))
        .merge(pages::routes())
        .layer(DefaultBodyLimit::max(daemon.access.max_request_size as usize))
        .layer(middleware::from_fn_with_state(daemon.clone(), guard::admit))
        .layer(RequestBodyTimeoutLayer::new(daemon.access.idle_timeout))
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn_with_state(daemon.access.max_request_size, problem::as_problems))
        .layer(middleware::from_fn_with_state(daemon.shared.clone(), observe::observe))
}

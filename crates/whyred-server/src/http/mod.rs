//! The HTTP API and the pages' routes. Handlers only translate; the work is the service's, on threads that may block.

mod append;
mod browse;
mod bulk;
mod explain;
mod export;
mod ingest;
mod mcp;
mod otlp;
mod pages;
mod problem;
mod pull;
mod pushed;
mod saved;
mod search;
mod tail;
mod webhook;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::trace::{DefaultOnResponse, TraceLayer};
use tracing::Level;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use whyred_store::StoreError;

use crate::error::Result;
use crate::sources::Running;
use crate::{Outlets, Service, Sources};

/// For queries and saved queries. Uploads have their own limit.
const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_WAITING_UPLOADS: usize = 256;
/// Each can hold a segment in memory.
const UPLOADS_AT_ONCE: usize = 4;
const SEARCHES_AT_ONCE: usize = 16;
/// They spend their time waiting for one shared commit.
const PUSHES_AT_ONCE: usize = 128;
const TIDY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(OpenApi)]
#[openapi(info(title = "whyred", description = "Search CI logs by error text and matrix value."))]
struct Document;

struct Daemon {
    service: Arc<Service>,
    outlets: Arc<Outlets>,
    waiting_uploads: Semaphore,
    upload_turns: Arc<Semaphore>,
    read_turns: Arc<Semaphore>,
    push_turns: Arc<Semaphore>,
    /// A permit for each byte of a small body that is in memory.
    push_bytes: Arc<Semaphore>,
    sources: Running,
    is_stopping: watch::Receiver<bool>,
}

type State = axum::extract::State<Arc<Daemon>>;

/// Serves until `shutdown` resolves, then finishes the requests that are under way.
pub async fn serve(
    service: Arc<Service>,
    sources: Sources,
    outlets: Outlets,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let (stop, is_stopping) = watch::channel(false);
    let shutdown = async move {
        shutdown.await;
        stop.send_replace(true);
    };
    let outlets = Arc::new(outlets);
    outlets.start(&service).map_err(std::io::Error::other)?;
    let daemon = Arc::new(Daemon {
        sources: sources.start(&service),
        outlets,
        service,
        waiting_uploads: Semaphore::new(MAX_WAITING_UPLOADS),
        upload_turns: Arc::new(Semaphore::new(UPLOADS_AT_ONCE)),
        read_turns: Arc::new(Semaphore::new(SEARCHES_AT_ONCE)),
        push_turns: Arc::new(Semaphore::new(PUSHES_AT_ONCE)),
        push_bytes: Arc::new(Semaphore::new(pushed::MAX_BYTES_AT_ONCE)),
        is_stopping,
    });
    let upkeep = tokio::spawn(keep_tidy(daemon.clone()));
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let app = router(daemon).into_make_service_with_connect_info::<SocketAddr>();
    let result = axum::serve(listener, app).with_graceful_shutdown(shutdown).await;
    upkeep.abort();
    result
}

async fn keep_tidy(daemon: Arc<Daemon>) {
    loop {
        let worker = daemon.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || worker.service.tidy()).await {
            tracing::error!(%error, "compaction stopped");
        }
        tokio::time::sleep(TIDY_INTERVAL).await;
    }
}

fn router(daemon: Arc<Daemon>) -> Router {
    let api = OpenApiRouter::new()
        .routes(routes!(ingest::ingest))
        .routes(routes!(ingest::put_workflows))
        .routes(routes!(append::append))
        .routes(routes!(tail::tail))
        .routes(routes!(search::search, search::search_by_post))
        .routes(routes!(export::export))
        .routes(routes!(saved::alerts))
        .routes(routes!(browse::job))
        .routes(routes!(browse::log))
        .routes(routes!(browse::run))
        .routes(routes!(explain::explain))
        .routes(routes!(explain::failures))
        .routes(routes!(explain::failure))
        .routes(routes!(explain::reindex))
        .routes(routes!(browse::fields))
        .routes(routes!(browse::field_values))
        .routes(routes!(browse::status))
        .routes(routes!(saved::list_saved, saved::import_saved))
        .routes(routes!(saved::get_saved, saved::put_saved, saved::remove_saved))
        .routes(routes!(saved::saved_results));
    let (router, document) = OpenApiRouter::with_openapi(Document::openapi()).nest("/api/v1", api).split_for_parts();
    // The query string is left out: it holds what people search for.
    let span =
        |request: &Request| tracing::info_span!("request", method = %request.method(), path = request.uri().path());
    router
        .route("/api/v1/openapi.json", get(Json(document)))
        .route("/healthz", get("ok\n"))
        .route("/metrics", get(browse::metrics))
        .route("/webhooks/github", post(webhook::receive))
        .route("/v1/logs", post(otlp::export))
        .route("/internal/marks", get(pull::marks))
        .route("/internal/deliveries", post(pull::deliver))
        .merge(bulk::routes())
        .route_service("/mcp", mcp::endpoint(&daemon))
        .merge(pages::routes())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn(problem::as_problems))
        .layer(
            TraceLayer::new_for_http().make_span_with(span).on_response(DefaultOnResponse::new().level(Level::DEBUG)),
        )
        .with_state(daemon)
}

impl Daemon {
    /// Runs `work` on a thread that may block, once one of `turns` is free.
    async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The turn goes with the work, which outlives a client that hangs up.
        let turn = turns.clone().acquire_owned().await;
        let (daemon, span) = (self.clone(), tracing::Span::current());
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            span.in_scope(|| work(&daemon.service))
        });
        done.await.map_err(|error| StoreError::Failed(error.to_string()))?
    }

    async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<Json<T>> {
        self.in_turn(&self.read_turns, work).await.map(Json)
    }
}

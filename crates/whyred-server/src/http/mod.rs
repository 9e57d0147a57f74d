//! The HTTP API and the pages' routes. Handlers only translate; the work is the service's, on threads that may block.

mod append;
mod browse;
mod bulk;
mod connections;
mod document;
mod explain;
mod export;
mod guard;
mod ingest;
mod login;
mod mcp;
mod observe;
mod otlp;
mod pages;
mod problem;
mod pull;
mod pushed;
mod rights;
mod saved;
mod search;
mod spool;
mod tail;
mod tokens;
mod upkeep;
mod webhook;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use axum::{Extension, Json, Router, middleware};
use futures_util::future::join_all;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use tower_http::catch_panic::CatchPanicLayer;
use tower_http::timeout::RequestBodyTimeoutLayer;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use whyred_store::StoreError;

use crate::error::Result;
use crate::metrics::{Counted, Metrics};
use crate::sources::Running;
use crate::{Access, Outlets, Service, Sources, Tls};

const MAX_WAITING_UPLOADS: usize = 512;
/// Each can hold a segment in memory.
const UPLOADS_AT_ONCE: usize = 4;
const SEARCHES_AT_ONCE: usize = 16;
/// They spend their time waiting for one shared commit.
const PUSHES_AT_ONCE: usize = 128;
const CHORES_AT_ONCE: usize = 4;
/// Requests that wait for diagnoses hold no turn, but each takes a thread.
const WAITING_AT_ONCE: usize = 256;
/// Each takes a thread, of which a crowd of uploads would start hundreds.
const SPOOL_WRITES_AT_ONCE: usize = 8;
const TOUCH_INTERVAL: Duration = Duration::from_millis(500);
const ROUNDS_PER_STATUS: u64 = 10;
const TIDY_INTERVAL: Duration = Duration::from_millis(250);

/// What all requests have in common.
struct Shared {
    outlets: Arc<Outlets>,
    access: Access,
    is_https: bool,
    metrics: Metrics,
    rates: DefaultKeyedRateLimiter<String>,
    waiting_uploads: Semaphore,
    followers: Arc<Semaphore>,
    upload_turns: Arc<Semaphore>,
    read_turns: Arc<Semaphore>,
    push_turns: Arc<Semaphore>,
    chore_turns: Arc<Semaphore>,
    waiting_places: Arc<Semaphore>,
    spool_turns: Semaphore,
    push_budget: pushed::PushBudget,
    sources: Running,
    is_stopping: watch::Receiver<bool>,
}

/// The daemon as one caller may see it. A handler has no other, and only gets this one from the guard.
struct Daemon {
    service: Arc<Service>,
    /// With a cookie.
    is_signed_in: bool,
    /// As it was sent.
    token: Option<String>,
    shared: Arc<Shared>,
}

type State = Extension<Arc<Daemon>>;

/// Tells the work to stop if it is dropped while it is waited for.
struct Awaited(Option<Arc<AtomicBool>>);

/// Serves until `shutdown` resolves, then finishes the requests that are under way.
pub async fn serve(
    service: Arc<Service>,
    sources: Sources,
    outlets: Outlets,
    access: Access,
    listeners: Vec<(TcpListener, Option<Tls>)>,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let (stop, is_stopping) = watch::channel(false);
    let outlets = Arc::new(outlets);
    service.tokens().map_err(std::io::Error::other)?;
    service.diagnoser.start_worker();
    outlets.start(&service).map_err(std::io::Error::other)?;
    let turns = |count| Arc::new(Semaphore::new(count));
    let shared = Arc::new(Shared {
        sources: sources.start(&service),
        is_https: listeners.iter().any(|(_, tls)| tls.is_some()) || outlets.url.starts_with("https:"),
        outlets,
        metrics: Metrics::new(),
        rates: RateLimiter::keyed(Quota::per_second(access.max_requests_per_second)),
        waiting_uploads: Semaphore::new(MAX_WAITING_UPLOADS),
        followers: turns(access.max_followers),
        upload_turns: turns(UPLOADS_AT_ONCE),
        read_turns: turns(SEARCHES_AT_ONCE),
        push_turns: turns(PUSHES_AT_ONCE),
        chore_turns: turns(CHORES_AT_ONCE),
        waiting_places: turns(WAITING_AT_ONCE),
        spool_turns: Semaphore::new(SPOOL_WRITES_AT_ONCE),
        push_budget: pushed::PushBudget::default(),
        access,
        is_stopping,
    });
    let daemon = Arc::new(Daemon { service, is_signed_in: false, token: None, shared: shared.clone() });
    let upkeep = tokio::spawn(keep_tidy(daemon.clone()));
    let service = daemon.service.clone();
    let in_touch = tokio::spawn(keep_in_touch(daemon.clone()));
    let router = router(daemon);
    let serving =
        listeners.into_iter().map(|(listener, tls)| connections::serve(listener, tls, router.clone(), shared.clone()));
    tokio::join!(join_all(serving), async {
        shutdown.await;
        stop.send_replace(true)
    });
    upkeep.abort();
    in_touch.abort();
    let leave = move || {
        _ = service.inlet.store_status(true);
        service.backend.resign();
    };
    _ = tokio::task::spawn_blocking(leave).await;
    Ok(())
}

/// Stores how the sources are doing. On a cluster, it also learns of the tokens and nudges that came to other daemons.
async fn keep_in_touch(daemon: Arc<Daemon>) {
    for round in 0.. {
        let worker = daemon.clone();
        let exchange = move || {
            let is_shared = worker.service.backend.is_shared();
            if is_shared {
                worker.service.tokens()?;
                worker.sources.collect_nudges(&worker.service)?;
            }
            if round % ROUNDS_PER_STATUS == 0u64 {
                // On a data folder no other daemon depends on it, and a failing disk shows elsewhere.
                worker
                    .service
                    .inlet
                    .store_status(false)
                    .or_else(|error| if is_shared { Err(error) } else { Ok(()) })?;
            }
            Ok::<(), crate::ServiceError>(())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(exchange).await {
            daemon.service.upkeep_gauge.fail(&format_args!("cannot keep up with the other daemons: {error}"));
        }
        tokio::time::sleep(TOUCH_INTERVAL).await;
    }
}

async fn keep_tidy(daemon: Arc<Daemon>) {
    loop {
        let worker = daemon.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || worker.service.tidy()).await {
            tracing::error!(%error, "compaction stopped");
        }
        daemon.rates.retain_recent();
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
        .routes(routes!(upkeep::reindex))
        .routes(routes!(upkeep::check))
        .routes(routes!(upkeep::delete))
        .routes(routes!(upkeep::backup))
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
        .route("/readyz", get(browse::ready))
        .route("/metrics", get(browse::metrics))
        .route("/webhooks/github", post(webhook::receive))
        .route("/v1/logs", post(otlp::export))
        .route("/internal/files", post(ingest::ingest_files))
        .route("/internal/marks", get(pull::marks))
        .route("/internal/deliveries", post(pull::deliver))
        .merge(bulk::routes())
        .route("/mcp", any(mcp::answer))
        .merge(pages::routes())
        .layer(DefaultBodyLimit::max(daemon.access.max_request_size as usize))
        .layer(middleware::from_fn_with_state(daemon.clone(), guard::admit))
        .layer(RequestBodyTimeoutLayer::new(daemon.access.idle_timeout))
        .layer(CatchPanicLayer::new())
        .layer(middleware::from_fn_with_state(daemon.shared.clone(), problem::as_problems))
        .layer(middleware::from_fn_with_state(daemon.shared.clone(), observe::observe))
}

impl std::ops::Deref for Daemon {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Awaited {
    async fn run<T>(service: &Service, work: impl Future<Output = T>) -> T {
        let mut awaited = Self(Some(service.is_abandoned.clone()));
        let result = work.await;
        awaited.0 = None;
        result
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.iter().for_each(|is_abandoned| is_abandoned.store(true, Ordering::Relaxed));
    }
}

impl Daemon {
    /// Runs `work` on a thread that may block, once one of `turns` is free.
    async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        // The turn goes with the work, which outlives a client that hangs up.
        let service = self.service.in_turn(turns, &self.waiting_places).await;
        let (daemon, span) = (self.clone(), tracing::Span::current());
        let done = tokio::task::spawn_blocking(move || {
            let _counted = Counted::new(&daemon.metrics.working);
            span.in_scope(|| work(&service))
        });
        Awaited::run(&self.service, done).await.map_err(|error| StoreError::Failed(error.to_string()))?
    }

    async fn call<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Service) -> Result<T> + Send + 'static,
    ) -> Result<Json<T>> {
        self.in_turn(&self.read_turns, work).await.map(Json)
    }
}

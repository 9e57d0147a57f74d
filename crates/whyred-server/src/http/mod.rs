//! Starts the daemon's HTTP server. Handlers only translate; the service does the work, on threads that may block.

mod append;
mod background;
mod browse;
mod bulk;
mod connections;
mod daemon;
mod document;
mod explain;
mod export;
mod guard;
mod health;
mod ingest;
mod login;
mod maintenance;
mod mcp;
mod observe;
mod otlp;
mod page_parameters;
mod page_response;
mod pages;
mod permit;
mod problem;
mod pull;
mod push_budget;
mod pushed;
mod request;
mod rights;
mod router;
mod saved;
mod search;
mod spool;
mod tail;
mod tokens;
mod webhook;

use std::sync::Arc;

use futures_util::future::join_all;
use governor::{Quota, RateLimiter};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use whyred_notify::Notifiers;
use whyred_service::Service;

use self::daemon::{Daemon, Shared};
use self::push_budget::PushBudget;
use crate::metrics::Metrics;
use crate::{Access, Sources, Tls};

const MAX_WAITING_UPLOADS: usize = 512;
/// Few uploads run at once, since each can hold a segment in memory.
const UPLOADS_AT_ONCE: usize = 4;
const SEARCHES_AT_ONCE: usize = 16;
/// Many pushes run at once, since they spend their time waiting for one group commit.
const PUSHES_AT_ONCE: usize = 128;
const MAINTENANCE_AT_ONCE: usize = 4;
/// Requests that wait for diagnoses give up their permits, but each still takes a thread.
const WAITING_AT_ONCE: usize = 256;
/// Each write to a spool file takes a thread, of which a crowd of uploads would otherwise start hundreds.
const SPOOL_WRITES_AT_ONCE: usize = 8;
/// Serves until `shutdown` resolves, then finishes the requests that are under way.
pub async fn serve(
    service: Arc<Service>,
    sources: Sources,
    notifiers: Notifiers,
    access: Access,
    is_demo: bool,
    listeners: Vec<(TcpListener, Option<Tls>)>,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let (stop, is_stopping) = watch::channel(false);
    let notifiers = Arc::new(notifiers);
    service.tokens().map_err(std::io::Error::other)?;
    service.start_diagnosis_worker();
    notifiers.start(&service).map_err(std::io::Error::other)?;
    let permits = |count| Arc::new(Semaphore::new(count));
    let shared = Arc::new(Shared {
        sources: sources.start(&service),
        is_https: listeners.iter().any(|(_, tls)| tls.is_some()) || notifiers.url.starts_with("https:"),
        notifiers,
        is_demo,
        metrics: Metrics::new(),
        rate_limiter: RateLimiter::keyed(Quota::per_second(access.max_requests_per_second)),
        waiting_uploads: Semaphore::new(MAX_WAITING_UPLOADS),
        followers: permits(access.max_followers),
        upload_permits: permits(UPLOADS_AT_ONCE),
        read_permits: permits(SEARCHES_AT_ONCE),
        push_permits: permits(PUSHES_AT_ONCE),
        maintenance_permits: permits(MAINTENANCE_AT_ONCE),
        waiting_permits: permits(WAITING_AT_ONCE),
        spool_permits: Semaphore::new(SPOOL_WRITES_AT_ONCE),
        push_budget: PushBudget::default(),
        access,
        is_stopping,
    });
    let daemon = Arc::new(Daemon {
        service,
        is_signed_in: false,
        may: Default::default(),
        sign_in: None,
        token: None,
        shared: shared.clone(),
    });
    let upkeep = tokio::spawn(background::keep_running_upkeep(daemon.clone()));
    let service = daemon.service.clone();
    let syncing = tokio::spawn(background::keep_syncing_state(daemon.clone()));
    let router = router::router(daemon);
    let serving =
        listeners.into_iter().map(|(listener, tls)| connections::serve(listener, tls, router.clone(), shared.clone()));
    tokio::join!(join_all(serving), async {
        shutdown.await;
        stop.send_replace(true)
    });
    upkeep.abort();
    syncing.abort();
    let release_leases = move || {
        _ = service.ingester().store_status(true);
        service.store().resign();
    };
    _ = tokio::task::spawn_blocking(release_leases).await;
    Ok(())
}

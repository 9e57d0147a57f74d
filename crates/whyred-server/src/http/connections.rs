//! Accepts connections, with TLS or without, up to their limit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ConnectInfo;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use whyred_service::ServiceError;

use super::daemon::Shared;
use super::problem::ApiError;
use crate::Tls;
use crate::metrics::GaugeGuard;

/// This many connections beyond the limit are accepted, only to be told why they are refused. Any more wait in the
/// system's queue.
const REFUSED_AT_ONCE: usize = 64;
const TIME_TO_REFUSE: Duration = Duration::from_secs(2);
/// The size of a connection's buffer. A request's head must fit, with a URL of up to 64 KiB.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// The pause after `accept` fails, as it does when the process is out of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

/// Accepts connections until the daemon stops, and then waits for the open ones to finish.
pub(super) async fn serve(listener: TcpListener, tls: Option<Tls>, router: Router, shared: Arc<Shared>) {
    let limit = shared.access.max_connections;
    let graceful = GracefulShutdown::new();
    let mut is_stopping = shared.is_stopping.clone();
    let [served, accepted] = [limit, limit + REFUSED_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
    let why = format!("{limit} connections are already open (http.max_connections); try again shortly");
    let refusing =
        Router::new().fallback(|| async { ([("connection", "close")], ApiError(ServiceError::Unavailable(why))) });
    loop {
        let (accept_permit, connection) = tokio::select! {
            next = async { (accepted.clone().acquire_owned().await, listener.accept().await) } => next,
            _ = is_stopping.changed() => break,
        };
        let Ok((stream, peer)) = connection.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
        else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let serve_permit = served.clone().try_acquire_owned();
        let (router, timeout) = if serve_permit.is_ok() {
            (router.clone(), shared.access.idle_timeout)
        } else {
            (refusing.clone(), TIME_TO_REFUSE)
        };
        let held = (accept_permit, serve_permit, GaugeGuard::new(&shared.metrics.connections));
        let tls = tls.clone();
        let watcher = graceful.watcher();
        tokio::spawn(async move {
            let _held = held;
            let Some(Tls(acceptor)) = tls else { return serve_http(stream, peer, router, timeout, watcher).await };
            match tokio::time::timeout(timeout, acceptor.accept(stream)).await.map_err(Into::into).flatten() {
                Ok(stream) => serve_http(stream, peer, router, timeout, watcher).await,
                Err(error) => tracing::debug!(%peer, %error, "no TLS handshake"),
            }
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

/// Serves HTTP/1 on one connection until it closes.
async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: SocketAddr,
    router: Router,
    timeout: Duration,
    watcher: Watcher,
) {
    let service = TowerToHyperService::new(tower_layer::Layer::layer(&Extension(ConnectInfo(peer)), router));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_buf_size(MAX_BUFFER_BYTES)
        .header_read_timeout(timeout)
        .serve_connection(TokioIo::new(stream), service);
    // A client that disconnects is no error of the daemon's.
    _ = watcher.watch(connection).await;
}

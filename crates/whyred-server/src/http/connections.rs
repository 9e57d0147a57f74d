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

use super::Shared;
use crate::metrics::Counted;
use crate::{ServiceError, Tls};

/// So many more are accepted, only to be told why they are refused. Any beyond them wait in the system's queue.
const REFUSED_AT_ONCE: usize = 64;
const TIME_TO_REFUSE: Duration = Duration::from_secs(2);
/// What a connection may buffer. A request's head must fit, with a URL of up to 64 KiB.
const MAX_BUFFER_BYTES: usize = 128 << 10;
/// As when the process is out of file descriptors.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(200);

pub(super) async fn serve(listener: TcpListener, tls: Option<Tls>, router: Router, shared: Arc<Shared>) {
    let (limit, graceful, mut is_stopping) =
        (shared.access.max_connections, GracefulShutdown::new(), shared.is_stopping.clone());
    let [served, accepted] = [limit, limit + REFUSED_AT_ONCE].map(|count| Arc::new(Semaphore::new(count)));
    let why = format!("{limit} connections are already open (http.max_connections); try again shortly");
    let refusing = Router::new().fallback(|| async { ([("connection", "close")], ServiceError::Unavailable(why)) });
    loop {
        let (place, connection) = tokio::select! {
            next = async { (accepted.clone().acquire_owned().await, listener.accept().await) } => next,
            _ = is_stopping.changed() => break,
        };
        let Ok((stream, peer)) = connection.inspect_err(|error| tracing::warn!(%error, "cannot accept a connection"))
        else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let turn = served.clone().try_acquire_owned();
        let (router, timeout) = if turn.is_ok() {
            (router.clone(), shared.access.idle_timeout)
        } else {
            (refusing.clone(), TIME_TO_REFUSE)
        };
        let (held, tls, watcher) =
            ((place, turn, Counted::new(&shared.metrics.connections)), tls.clone(), graceful.watcher());
        tokio::spawn(async move {
            let _held = held;
            let Some(Tls(acceptor)) = tls else { return converse(stream, peer, router, timeout, watcher).await };
            match tokio::time::timeout(timeout, acceptor.accept(stream)).await.map_err(Into::into).flatten() {
                Ok(stream) => converse(stream, peer, router, timeout, watcher).await,
                Err(error) => tracing::debug!(%peer, %error, "no TLS handshake"),
            }
        });
    }
    drop(listener);
    graceful.shutdown().await;
}

async fn converse(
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
    // A client that breaks off is its own affair.
    _ = watcher.watch(connection).await;
}

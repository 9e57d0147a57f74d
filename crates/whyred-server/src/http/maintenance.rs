//! Handles `/reindex`, `/check`, `/delete` and `/backup`, which maintain the store.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use whyred_service::{DeleteReply, DeleteRequest, Reindexed, Result, Service};
use whyred_store::{Checked, StoreError};

use super::daemon::State;
use super::problem::{ApiResult, json_body};

const PIECE_BYTES: usize = 256 << 10;

/// A blocking writer into the body of a response. It fails once the client has left or stalled.
struct BodyWriter {
    sender: mpsc::Sender<Result<Vec<u8>>>,
    runtime: Handle,
    timeout: Duration,
}

/// Build the indexes and derive all jobs and their diagnoses anew, by the daemon's rules
#[utoipa::path(post, path = "/reindex", responses((status = 200, description = "It is done", body = Reindexed)))]
pub(super) async fn reindex(daemon: State) -> ApiResult<Json<Reindexed>> {
    Ok(Json(daemon.run_blocking(&daemon.maintenance_permits, Service::reindex).await?))
}

/// Read all that is stored, and report any damage
#[utoipa::path(post, path = "/check", responses((status = 200, description = "What was found", body = Checked)))]
pub(super) async fn check(daemon: State) -> ApiResult<Json<Checked>> {
    Ok(Json(daemon.run_blocking(&daemon.maintenance_permits, Service::check).await?))
}

/// Delete the jobs that match a query
#[utoipa::path(post, path = "/delete", request_body = DeleteRequest, responses(
    (status = 200, description = "No file has their text any more, unless it was a dry run", body = DeleteReply),
))]
pub(super) async fn delete(daemon: State, body: Bytes) -> ApiResult<Json<DeleteReply>> {
    let request: DeleteRequest = json_body(&body)?;
    Ok(Json(daemon.run_blocking(&daemon.maintenance_permits, move |service| service.delete(&request)).await?))
}

/// Download a backup
#[utoipa::path(get, path = "/backup", responses(
    (status = 200, description = "A tar that unpacks to what `whyred restore` takes", body = String, content_type = "application/x-tar"),
))]
pub(super) async fn backup(daemon: State) -> ApiResult<impl IntoResponse> {
    let (sender, mut receiver) = mpsc::channel(4);
    let writer = BodyWriter { sender: sender.clone(), runtime: Handle::current(), timeout: daemon.access.idle_timeout };
    tokio::spawn(async move {
        let write = |service: &Service| {
            let mut output = BufWriter::with_capacity(PIECE_BYTES, writer);
            service.back_up(&mut output)?;
            output.flush().map_err(StoreError::from)?;
            Ok(())
        };
        if let Err(error) = daemon.run_blocking(&daemon.maintenance_permits, write).await {
            _ = sender.send(Err(error)).await;
        }
    });
    // Only an error before the first piece can still set the status. A later one aborts the download.
    let first = receiver.recv().await.transpose()?;
    let later = stream::poll_fn(move |context| receiver.poll_recv(context));
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"whyred-backup.tar\""),
    ];
    Ok((headers, Body::from_stream(stream::iter(first.map(Ok)).chain(later))))
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.runtime.block_on(self.sender.send_timeout(Ok(bytes.to_vec()), self.timeout));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client stopped reading the backup"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! `/reindex`, `/check`, `/delete` and `/backup`

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use whyred_store::{Checked, StoreError};

use super::State;
use super::problem::json_body;
use crate::error::Result;
use crate::{DeleteReply, DeleteRequest, Reindexed, Service};

const PIECE_BYTES: usize = 256 << 10;

/// Hands pieces to the connection, and fails once its client has left or stalled.
struct Pieces {
    sender: mpsc::Sender<Result<Vec<u8>>>,
    runtime: Handle,
    patience: Duration,
}

/// Build the indexes and derive all jobs and their diagnoses anew, by the daemon's rules
#[utoipa::path(post, path = "/reindex", responses((status = 200, description = "It is done", body = Reindexed)))]
pub(super) async fn reindex(daemon: State) -> Result<Json<Reindexed>> {
    daemon.in_turn(&daemon.chore_turns, Service::reindex).await.map(Json)
}

/// Read all that is stored, and report any damage
#[utoipa::path(post, path = "/check", responses((status = 200, description = "What was found", body = Checked)))]
pub(super) async fn check(daemon: State) -> Result<Json<Checked>> {
    daemon.in_turn(&daemon.chore_turns, Service::check).await.map(Json)
}

/// Delete the jobs that match a query
#[utoipa::path(post, path = "/delete", request_body = DeleteRequest, responses(
    (status = 200, description = "No file has their text any more, unless it was a dry run", body = DeleteReply),
))]
pub(super) async fn delete(daemon: State, body: Bytes) -> Result<Json<DeleteReply>> {
    let request: DeleteRequest = json_body(&body)?;
    daemon.in_turn(&daemon.chore_turns, move |service| service.delete(&request)).await.map(Json)
}

/// Download a backup
#[utoipa::path(get, path = "/backup", responses(
    (status = 200, description = "A tar that unpacks to what `whyred restore` takes", body = String, content_type = "application/x-tar"),
))]
pub(super) async fn backup(daemon: State) -> Result<impl IntoResponse> {
    let (sender, mut receiver) = mpsc::channel(4);
    let pieces = Pieces { sender: sender.clone(), runtime: Handle::current(), patience: daemon.access.idle_timeout };
    tokio::spawn(async move {
        let write = |service: &Service| {
            let mut output = BufWriter::with_capacity(PIECE_BYTES, pieces);
            service.back_up(&mut output).and_then(|()| Ok(output.flush().map_err(StoreError::from)?))
        };
        if let Err(error) = daemon.in_turn(&daemon.chore_turns, write).await {
            _ = sender.send(Err(error)).await;
        }
    });
    // Only a fault before the first piece can still be a status. A later one breaks the download off.
    let first = receiver.recv().await.transpose()?;
    let later = stream::poll_fn(move |context| receiver.poll_recv(context));
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"whyred-backup.tar\""),
    ];
    Ok((headers, Body::from_stream(stream::iter(first.map(Ok)).chain(later))))
}

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.runtime.block_on(self.sender.send_timeout(Ok(bytes.to_vec()), self.patience));
        sent.map(|()| bytes.len()).map_err(|_| io::Error::other("the client stopped reading the backup"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

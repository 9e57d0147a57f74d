//! Takes a request's body into a temporary file, so that a slow sender holds no turn and no memory, and a broken one
//! stores nothing.

use std::fs::File;
use std::io::{Seek, Write};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use futures_util::{FutureExt, StreamExt};
use whyred_store::StoreError;

use super::Daemon;
use super::guard::drain;
use super::problem::broke_off;
use crate::ServiceError;
use crate::error::Result;

/// The most bytes that a body may have, and what to say of a larger one.
#[derive(Clone)]
pub(super) struct SizeLimit {
    pub(super) bytes: u64,
    pub(super) refusal: String,
}

impl SizeLimit {
    pub(super) fn check(&self, size: u64) -> Result<()> {
        if size > self.bytes { Err(ServiceError::TooLarge(self.refusal.clone())) } else { Ok(()) }
    }

    pub(super) fn check_stated(&self, headers: &HeaderMap) -> Result<()> {
        let stated = || headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        self.check(stated().unwrap_or(0))
    }
}

impl Daemon {
    /// Gives the file at its start. The file has no name, and lies in the data folder.
    pub(super) async fn spool(&self, headers: &HeaderMap, body: Body, limit: &SizeLimit) -> Result<File> {
        let service = self.service.clone();
        let create = move || {
            service.backend.ensure_room()?;
            Ok(tempfile::tempfile_in(&service.inlet.safeguards().scratch).map_err(StoreError::from)?)
        };
        let mut file = match async { limit.check_stated(headers).map(|()| self.on_spool_thread(create))?.await }.await {
            Ok(file) => file,
            Err(refusal) => return drain(headers, body).map(|()| Err(refusal)).await,
        };
        let (mut pieces, mut size) = (body.into_data_stream(), 0);
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(broke_off)?;
            size += piece.len() as u64;
            let write = move || Ok(file.write_all(&piece).map(|()| file).map_err(StoreError::from)?);
            file = match async { limit.check(size).map(|()| self.on_spool_thread(write))?.await }.await {
                Ok(file) => file,
                Err(refusal) => {
                    return drain(&HeaderMap::new(), Body::from_stream(pieces)).map(|()| Err(refusal)).await;
                }
            };
        }
        file.rewind().map_err(StoreError::from)?;
        Ok(file)
    }

    /// Runs a short piece of work that blocks.
    pub(super) async fn on_spool_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.spool_turns.acquire().await;
        tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

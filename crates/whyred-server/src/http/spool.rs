//! Spools a request's body to a temporary file, so that a slow sender holds no permit and no memory, and a broken one
//! stores nothing.

use std::fs::File;
use std::io::{Seek, Write};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use futures_util::StreamExt;
use whyred_service::{Result, ServiceError};
use whyred_store::StoreError;

use super::daemon::Daemon;
use super::problem::body_read_error;
use super::request::drain;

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

    /// Checks the size that the `Content-Length` header states, if there is one.
    pub(super) fn check_stated(&self, headers: &HeaderMap) -> Result<()> {
        let stated = || headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        self.check(stated().unwrap_or(0))
    }
}

impl Daemon {
    /// Writes the body to an unnamed file in the data folder, and returns the file rewound to its start.
    pub(super) async fn spool(&self, headers: &HeaderMap, body: Body, limit: &SizeLimit) -> Result<File> {
        let service = self.service.clone();
        let create = move || {
            service.store().ensure_space()?;
            Ok(tempfile::tempfile_in(&service.ingester().safeguards().scratch).map_err(StoreError::from)?)
        };
        let created = match limit.check_stated(headers) {
            Ok(()) => self.on_spool_thread(create).await,
            Err(refusal) => Err(refusal),
        };
        let mut file = match created {
            Ok(file) => file,
            Err(refusal) => {
                drain(headers, body).await;
                return Err(refusal);
            }
        };
        let mut pieces = body.into_data_stream();
        let mut size = 0;
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(body_read_error)?;
            size += piece.len() as u64;
            let write = move || {
                file.write_all(&piece).map_err(StoreError::from)?;
                Ok(file)
            };
            let written = match limit.check(size) {
                Ok(()) => self.on_spool_thread(write).await,
                Err(refusal) => Err(refusal),
            };
            file = match written {
                Ok(file) => file,
                Err(refusal) => {
                    drain(&HeaderMap::new(), Body::from_stream(pieces)).await;
                    return Err(refusal);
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
        let _permit = self.spool_permits.acquire().await;
        tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Failed(error.to_string()))?
    }
}

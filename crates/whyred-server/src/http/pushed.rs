//! Takes in the bodies that senders push, which are held in memory and may be gzipped.

use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use flate2::read::MultiGzDecoder;

use super::Daemon;
use crate::error::Result;
use crate::{Service, ServiceError};

/// Of one body, before and after unpacking. It is what OTLP advises.
const MAX_BYTES: usize = 64 << 20;
pub(super) const MAX_BYTES_AT_ONCE: usize = 2 * MAX_BYTES;
/// What a gzipped body is taken to grow by, and the size that a body of unknown length is taken to have.
const GZIP_RATIO: usize = 16;
const UNKNOWN_BYTES: usize = 1 << 20;
/// A sender that stalls gives its room back, and is told to try again.
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

impl Daemon {
    /// Runs `work` on the body. While memory or turns are used up, the body is not read, which slows its sender.
    pub(super) async fn take_push<T: Send + 'static>(
        self: &Arc<Self>,
        headers: &HeaderMap,
        body: Body,
        work: impl FnOnce(&Service, Vec<u8>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let is_gzipped = match text(header::CONTENT_ENCODING).as_deref() {
            None | Some("identity") => false,
            Some("gzip") => true,
            Some(other) => {
                return Err(ServiceError::Invalid(format!("the body is in `{other}`; send it plain or with gzip")));
            }
        };
        let length = text(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(UNKNOWN_BYTES);
        let size = length.saturating_mul(if is_gzipped { GZIP_RATIO } else { 1 }).min(MAX_BYTES);
        let room = self.push_bytes.clone().acquire_many_owned(size as u32).await;
        let too_large =
            || ServiceError::TooLarge(format!("the body is over {} MiB; send smaller batches", MAX_BYTES >> 20));
        let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BYTES)).await;
        let bytes = bytes.map_err(|_| ServiceError::Busy)?.map_err(|error| match length {
            UNKNOWN_BYTES | MAX_BYTES.. => too_large(),
            _ => ServiceError::Invalid(format!("the body broke off: {error}")),
        })?;
        let unpack_and_work = move |service: &Service| {
            let _room = room;
            if !is_gzipped {
                return work(service, bytes.into());
            }
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(&bytes[..]).take(MAX_BYTES as u64 + 1).read_to_end(&mut plain);
            read.map_err(|error| ServiceError::Invalid(format!("the gzip data is truncated or damaged ({error})")))?;
            if plain.len() > MAX_BYTES { Err(too_large()) } else { work(service, plain) }
        };
        self.in_turn(&self.push_turns, unpack_and_work).await
    }
}

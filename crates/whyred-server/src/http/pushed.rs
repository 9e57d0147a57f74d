//! Takes in the bodies that senders push, which are held in memory and may be gzipped.

use std::io::Read;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use flate2::read::MultiGzDecoder;
use futures_util::StreamExt;

use super::Daemon;
use super::guard::drain;
use super::ingest::stated_length;
use super::problem::broke_off;
use crate::error::Result;
use crate::{Service, ServiceError};

pub(super) const MAX_BYTES_AT_ONCE: usize = 128 << 20;
/// What a gzipped body is taken to grow by, and the size that a body of unknown length is taken to have.
const GZIP_RATIO: usize = 16;
const UNKNOWN_BYTES: usize = 1 << 20;
/// However it trickles, a sender gives its room back after this long.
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
        let length = stated_length(headers).map_or(UNKNOWN_BYTES, |length| length as usize);
        let limit = self.service.limits.max_batch_size as usize;
        let too_large = move || {
            ServiceError::TooLarge(format!(
                "the body is over {} (ingest.max_batch_size); send smaller batches",
                ByteSize(limit as u64)
            ))
        };
        if stated_length(headers) > Some(limit as u64) {
            drain(headers, body).await;
            return Err(too_large());
        }
        let size = length.saturating_mul(if is_gzipped { GZIP_RATIO } else { 1 }).min(limit).min(MAX_BYTES_AT_ONCE);
        let room = self.push_bytes.clone().acquire_many_owned(size as u32).await;
        let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
        let read = async {
            while let Some(piece) = pieces.next().await {
                bytes.extend_from_slice(&piece.map_err(broke_off)?);
                if bytes.len() > limit {
                    return Err(too_large());
                }
            }
            Ok(())
        };
        let too_slow = |_| ServiceError::Busy("the body took too long to arrive; send smaller batches".to_owned());
        tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(too_slow)??;
        let unpack_and_work = move |service: &Service| {
            let _room = room;
            if !is_gzipped {
                return work(service, bytes);
            }
            let mut plain = Vec::new();
            let read = MultiGzDecoder::new(&bytes[..]).take(limit as u64 + 1).read_to_end(&mut plain);
            read.map_err(|error| ServiceError::Invalid(format!("the gzip data is truncated or damaged ({error})")))?;
            if plain.len() > limit { Err(too_large()) } else { work(service, plain) }
        };
        self.in_turn(&self.push_turns, unpack_and_work).await
    }
}

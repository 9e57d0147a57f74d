//! Takes in the bodies of appends, shippers and webhooks, which may be gzipped and are worked on in memory.
//!
//! A body first arrives in full, on disk unless it is small. It is then measured, and only read into memory once the
//! budget has room for its real size. So the budget trusts no header, and a sender that stalls holds none of it.

use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use flate2::read::MultiGzDecoder;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use whyred_store::StoreError;

use super::Daemon;
use super::guard::drain;
use super::problem::broke_off;
use super::spool::SizeLimit;
use crate::error::Result;
use crate::{Service, ServiceError};

/// A body of up to this size never goes to disk.
const MAX_UNSPOOLED_BYTES: usize = 64 << 10;
/// Small bodies have a budget of their own, so that a live log does not queue behind large batches.
const MAX_SMALL_WEIGHT: usize = 1 << 20;
const SMALL_BUDGET: usize = 16 << 20;
const LARGE_BUDGET: usize = 64 << 20;
/// What storing a line takes besides its text.
const LINE_WEIGHT: usize = 32;

/// A permit for each byte of the bodies that are in memory.
pub(super) struct PushBudget {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

trait Rereadable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Rereadable for T {}

/// A body that has arrived in full.
struct Arrived {
    bytes: Box<dyn Rereadable>,
    is_gzipped: bool,
    limit: SizeLimit,
}

impl Default for PushBudget {
    fn default() -> Self {
        Self { small: Arc::new(Semaphore::new(SMALL_BUDGET)), large: Arc::new(Semaphore::new(LARGE_BUDGET)) }
    }
}

impl PushBudget {
    /// A body that outweighs the whole budget is worked on alone.
    async fn reserve(&self, weight: usize) -> Option<OwnedSemaphorePermit> {
        let budget = if weight <= MAX_SMALL_WEIGHT { &self.small } else { &self.large };
        budget.clone().acquire_many_owned(weight.min(LARGE_BUDGET) as u32).await.ok()
    }
}

impl Daemon {
    /// Runs `work` on the unpacked body. `growth` is how many times more memory that takes than storing so much text.
    pub(super) async fn take_push<T: Send + 'static>(
        self: &Arc<Self>,
        headers: &HeaderMap,
        body: Body,
        growth: usize,
        work: impl FnOnce(&Service, Vec<u8>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut arrived = self.receive_push(headers, body).await?;
        let measure = move || {
            let (mut size, mut lines) = (0, 0);
            arrived.unpack(|piece| {
                (size, lines) = (size + piece.len(), lines + memchr::memchr_iter(b'\n', piece).count())
            })?;
            Ok((arrived, size, lines))
        };
        let (mut arrived, size, lines) = self.on_spool_thread(measure).await?;
        let room = self.push_budget.reserve(growth * size + LINE_WEIGHT * lines).await;
        let unpack_and_work = move |service: &Service| {
            let (_room, mut plain) = (room, Vec::with_capacity(size));
            arrived.unpack(|piece| plain.extend_from_slice(piece))?;
            drop(arrived);
            work(service, plain)
        };
        self.in_turn(&self.push_turns, unpack_and_work).await
    }

    async fn receive_push(&self, headers: &HeaderMap, body: Body) -> Result<Arrived> {
        let encoding =
            headers.get(header::CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let is_gzipped = match encoding.as_deref() {
            None | Some("identity") => false,
            Some("gzip") => true,
            Some(other) => {
                return Err(ServiceError::Invalid(format!("the body is in `{other}`; send it plain or with gzip")));
            }
        };
        let bytes = self.service.limits.max_batch_size;
        let refusal = format!("the body is over {} (ingest.max_batch_size); send smaller batches", ByteSize(bytes));
        let limit = SizeLimit { bytes, refusal };
        if let Err(refusal) = limit.check_stated(headers) {
            drain(headers, body).await;
            return Err(refusal);
        }
        let (mut pieces, mut start) = (body.into_data_stream(), Vec::new());
        while start.len() <= MAX_UNSPOOLED_BYTES {
            match pieces.next().await {
                Some(piece) => start.extend_from_slice(&piece.map_err(broke_off)?),
                None => return Ok(Arrived { bytes: Box::new(Cursor::new(start)), is_gzipped, limit }),
            }
        }
        let whole = Body::from_stream(stream::iter([Ok(Bytes::from(start))]).chain(pieces));
        Ok(Arrived { bytes: Box::new(self.spool(&HeaderMap::new(), whole, &limit).await?), is_gzipped, limit })
    }
}

impl Arrived {
    /// Passes on the unpacked body, piece by piece.
    fn unpack(&mut self, mut each: impl FnMut(&[u8])) -> Result<()> {
        let blame = |error: io::Error| match error.raw_os_error() {
            Some(_) => StoreError::from(error).into(),
            None => ServiceError::Invalid(format!("the gzip data is truncated or damaged ({error})")),
        };
        self.bytes.rewind().map_err(blame)?;
        let mut plain: Box<dyn Read> =
            if self.is_gzipped { Box::new(MultiGzDecoder::new(&mut self.bytes)) } else { Box::new(&mut self.bytes) };
        let (mut buffer, mut size) = (vec![0; MAX_UNSPOOLED_BYTES], 0);
        while let length @ 1.. = plain.read(&mut buffer).map_err(blame)? {
            size += length as u64;
            self.limit.check(size)?;
            each(&buffer[..length]);
        }
        Ok(())
    }
}

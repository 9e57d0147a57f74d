//! Takes in the bodies of appends, shippers and webhooks, which may be gzipped and are worked on in memory.
//!
//! A body first arrives in full, on disk unless it is small. It is then measured, and only read into memory once the
//! budget allows for its real size. So the budget trusts no header, and a sender that stalls holds none of it.

use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, header};
use bytesize::ByteSize;
use flate2::read::MultiGzDecoder;
use futures_util::{StreamExt, stream};
use whyred_service::{Result, Service, ServiceError};
use whyred_store::StoreError;

use super::daemon::Daemon;
use super::problem::body_read_error;
use super::request::drain;
use super::spool::SizeLimit;

/// A body of up to this size never goes to disk.
const MAX_UNSPOOLED_BYTES: usize = 64 << 10;
/// The memory that storing a line takes besides its text, in bytes.
const LINE_WEIGHT: usize = 32;

/// A body that can be read twice, from memory or from a spool file.
trait Rereadable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Rereadable for T {}

/// A body that has arrived in full.
struct ReceivedBody {
    bytes: Box<dyn Rereadable>,
    is_gzipped: bool,
    limit: SizeLimit,
}

impl Daemon {
    /// Runs `work` on the unpacked body. `growth` is the memory that `work` needs, as a multiple of the body's size.
    pub(super) async fn with_pushed_body<T: Send + 'static>(
        self: &Arc<Self>,
        headers: &HeaderMap,
        body: Body,
        growth: usize,
        work: impl FnOnce(&Service, Vec<u8>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut received = self.receive_push(headers, body).await?;
        let measure = move || {
            let mut size = 0;
            let mut lines = 0;
            received.unpack(|piece| {
                size += piece.len();
                lines += memchr::memchr_iter(b'\n', piece).count();
            })?;
            Ok((received, size, lines))
        };
        let (mut received, size, lines) = self.on_spool_thread(measure).await?;
        let memory_permit = self.push_budget.reserve(growth * size + LINE_WEIGHT * lines).await;
        let unpack_and_work = move |service: &Service| {
            let _memory_permit = memory_permit;
            let mut plain = Vec::with_capacity(size);
            received.unpack(|piece| plain.extend_from_slice(piece))?;
            drop(received);
            work(service, plain)
        };
        self.run_blocking(&self.push_permits, unpack_and_work).await
    }

    /// Receives a whole body, into memory if it is small and into a spool file otherwise.
    async fn receive_push(&self, headers: &HeaderMap, body: Body) -> Result<ReceivedBody> {
        let encoding =
            headers.get(header::CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let is_gzipped = match encoding.as_deref() {
            None | Some("identity") => false,
            Some("gzip") => true,
            Some(other) => {
                return Err(ServiceError::Invalid(format!("the body is in `{other}`; send it plain or with gzip")));
            }
        };
        let bytes = self.service.limits().max_batch_size;
        let refusal = format!("the body is over {} (ingest.max_batch_size); send smaller batches", ByteSize(bytes));
        let limit = SizeLimit { bytes, refusal };
        if let Err(refusal) = limit.check_stated(headers) {
            drain(headers, body).await;
            return Err(refusal);
        }
        let mut pieces = body.into_data_stream();
        let mut start = Vec::new();
        while start.len() <= MAX_UNSPOOLED_BYTES {
            match pieces.next().await {
                Some(piece) => start.extend_from_slice(&piece.map_err(body_read_error)?),
                None => return Ok(ReceivedBody { bytes: Box::new(Cursor::new(start)), is_gzipped, limit }),
            }
        }
        let whole = Body::from_stream(stream::iter([Ok(Bytes::from(start))]).chain(pieces));
        Ok(ReceivedBody { bytes: Box::new(self.spool(&HeaderMap::new(), whole, &limit).await?), is_gzipped, limit })
    }
}

impl ReceivedBody {
    /// Passes on the unpacked body, piece by piece.
    fn unpack(&mut self, mut each: impl FnMut(&[u8])) -> Result<()> {
        let classify_error = |error: io::Error| match error.raw_os_error() {
            Some(_) => StoreError::from(error).into(),
            None => ServiceError::Invalid(format!("the gzip data is truncated or damaged ({error})")),
        };
        self.bytes.rewind().map_err(classify_error)?;
        let mut plain: Box<dyn Read> =
            if self.is_gzipped { Box::new(MultiGzDecoder::new(&mut self.bytes)) } else { Box::new(&mut self.bytes) };
        let mut buffer = vec![0; MAX_UNSPOOLED_BYTES];
        let mut size = 0;
        while let length @ 1.. = plain.read(&mut buffer).map_err(classify_error)? {
            size += length as u64;
            self.limit.check(size)?;
            each(&buffer[..length]);
        }
        Ok(())
    }
}

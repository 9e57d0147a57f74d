//! Builds a segment on a background thread, while the calling thread goes on reading files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use whyred_model::Digest;
use whyred_model::line::Lines;
use whyred_store::{Chunk, FinishedSegment, Result, SegmentWriter};

/// Chunks go to the thread in batches of this size, so a smaller write never starts a thread.
const BATCH_BYTES: usize = 512 << 10;
const BATCHES_AHEAD: usize = 8;

/// A [`SegmentWriter`] that moves its work to a thread once it has more than one batch of chunks.
#[derive(Default)]
pub(crate) struct BackgroundSegmentWriter {
    batch: Vec<Chunk>,
    batch_bytes: usize,
    writer_thread: Option<WriterThread>,
    is_full: Arc<AtomicBool>,
}

/// The thread that adds chunks to the segment, and the channel that feeds it.
struct WriterThread {
    batches: SyncSender<Vec<Chunk>>,
    thread: JoinHandle<Result<SegmentWriter>>,
}

impl BackgroundSegmentWriter {
    /// Returns true if the segment has reached its target size. The answer lags by a few batches.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub(crate) fn add_chunk(&mut self, digest: Digest, lines: Lines<'_>) -> Result<()> {
        if self.batch_bytes >= BATCH_BYTES {
            let writer_thread = match &mut self.writer_thread {
                Some(writer_thread) => writer_thread,
                None => self.writer_thread.insert(WriterThread::start(self.is_full.clone())?),
            };
            // Sending only fails if the thread has failed, and `finish` reports that error.
            _ = writer_thread.batches.send(std::mem::take(&mut self.batch));
            self.batch_bytes = 0;
        }
        self.batch.push(Chunk::new(digest, lines)?);
        self.batch_bytes += lines.raw.len();
        Ok(())
    }

    /// Waits for the thread, adds the last batch, and finishes the segment.
    pub(crate) fn finish(self) -> Result<FinishedSegment> {
        let mut writer = self.writer_thread.map_or_else(|| Ok(SegmentWriter::default()), WriterThread::stop)?;
        self.batch.into_iter().try_for_each(|chunk| writer.add(chunk))?;
        writer.finish()
    }
}

impl WriterThread {
    fn start(is_full: Arc<AtomicBool>) -> Result<Self> {
        let (batches, waiting) = mpsc::sync_channel::<Vec<Chunk>>(BATCHES_AHEAD);
        let fill = move || {
            let mut writer = SegmentWriter::default();
            for chunk in waiting.into_iter().flatten() {
                writer.add(chunk)?;
                is_full.store(writer.is_full(), Ordering::Relaxed);
            }
            Ok(writer)
        };
        Ok(Self { batches, thread: thread::Builder::new().spawn(fill)? })
    }

    fn stop(self) -> Result<SegmentWriter> {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

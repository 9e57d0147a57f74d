//! A segment that another thread fills while this one reads on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use whyred_model::Digest;
use whyred_store::{Chunk, Result, SegmentWriter};

/// A smaller write never starts a thread.
const BATCH_BYTES: usize = 512 << 10;
const BATCHES_AHEAD: usize = 8;

#[derive(Default)]
pub(crate) struct Filling {
    batch: Vec<Chunk>,
    batch_bytes: usize,
    helper: Option<Helper>,
    is_full: Arc<AtomicBool>,
}

struct Helper {
    batches: SyncSender<Vec<Chunk>>,
    thread: JoinHandle<Result<SegmentWriter>>,
}

impl Filling {
    /// It learns this a few batches late.
    pub(crate) fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub(crate) fn add_chunk(&mut self, digest: Digest, raw: &[u8]) -> Result<()> {
        if self.batch_bytes >= BATCH_BYTES {
            let helper = self.helper.take().map_or_else(|| Helper::start(self.is_full.clone()), Ok)?;
            // Sending only fails once the helper has, which `finish` reports.
            _ = self.helper.insert(helper).batches.send(std::mem::take(&mut self.batch));
            self.batch_bytes = 0;
        }
        self.batch.push(Chunk::new(digest, raw)?);
        self.batch_bytes += raw.len();
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<Vec<u8>> {
        let mut writer = self.helper.map_or_else(|| Ok(SegmentWriter::default()), Helper::stop)?;
        self.batch.into_iter().try_for_each(|chunk| writer.add(chunk))?;
        writer.finish()
    }
}

impl Helper {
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

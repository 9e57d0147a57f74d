//! The chunks that running ingestions count on, although no record may name them yet.

use foldhash::HashMap;
use parking_lot::Mutex;
use whyred_model::Digest;
use whyred_store::ChunkPins;

use super::pool::Readers;
use super::sqlite::{Result, Sql};
use super::writer::Writer;

/// How many times each chunk is pinned.
#[derive(Default)]
pub(crate) struct PinCounts(Mutex<HashMap<Digest, usize>>);

/// The pins of one ingestion.
pub(crate) struct Pins<'a> {
    counts: &'a PinCounts,
    readers: &'a Readers,
    chunks: Vec<Digest>,
}

impl PinCounts {
    /// Starts an empty set of pins.
    pub(crate) fn start<'a>(&'a self, readers: &'a Readers) -> Pins<'a> {
        Pins { counts: self, readers, chunks: Vec::new() }
    }

    /// Drops the chunks that no record uses and no ingestion has pinned. Returns true if a pin has kept any.
    pub(crate) fn drop_unused_chunks(&self, writer: &Writer) -> Result<bool> {
        // The lock is held until the commit, so that no ingestion finds a chunk that is about to go.
        let pinned = self.0.lock();
        writer.transact(|connection| {
            let sql = "SELECT digest FROM chunks WHERE uses = 0";
            let unused = connection.all(sql, [], |row| row.get(0).map(Digest::from_bytes))?;
            for digest in unused.iter().filter(|digest| !pinned.contains_key(digest)) {
                connection.run("DELETE FROM chunks WHERE digest = ?", [digest.to_bytes()])?;
            }
            Ok(unused.iter().any(|digest| pinned.contains_key(digest)))
        })
    }
}

impl ChunkPins for Pins<'_> {
    fn pin(&mut self, digest: Digest) -> whyred_store::Result<bool> {
        *self.counts.0.lock().entry(digest).or_default() += 1;
        self.chunks.push(digest);
        let found =
            self.readers.begin()?.value::<i64>("SELECT no FROM chunks WHERE digest = ?", [digest.to_bytes()])?;
        Ok(found.is_some())
    }
}

impl Drop for Pins<'_> {
    fn drop(&mut self) {
        let mut counts = self.counts.0.lock();
        for digest in &self.chunks {
            if let Some(count) = counts.get_mut(digest) {
                *count -= 1;
            }
        }
        counts.retain(|_, count| *count > 0);
    }
}

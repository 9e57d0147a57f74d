//! Opens a data folder: migrates it, and sweeps away what an earlier process wrote but never committed.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use whyred_store::{Result, StoreError};

use crate::backup::MANIFEST;
use crate::catalogue::jobs;
use crate::catalogue::pins::PinCounts;
use crate::catalogue::pool::Readers;
use crate::catalogue::sqlite::{self, Sql};
use crate::catalogue::writer::Writer;
use crate::disk_space::DiskSpace;
use crate::epoch::CurrentEpoch;
use crate::jobs::Indexer;
use crate::reader::Caches;
use crate::segments::{self, Segments};
use crate::store::EmbeddedBackend;
use crate::upgrade::upgrade;

impl EmbeddedBackend {
    /// Opens the store in an existing folder, or starts one there. No other process may have it open.
    pub fn open(folder: &Path, cache_bytes: u64, min_free_space: u64) -> Result<Self> {
        if folder.join(MANIFEST).exists() {
            return Err(StoreError::Failed(
                "it is a backup, which opening would change; use `whyred restore`".to_owned(),
            ));
        }
        let disk = DiskSpace::new(folder, min_free_space);
        let may_create = segments::ids_on_disk(folder)?.is_empty();
        let connection = match sqlite::open_for_writing(folder, may_create).map_err(StoreError::from) {
            Err(StoreError::Full) if disk.give_up_reserve() => sqlite::open_for_writing(folder, may_create)?,
            opened => opened?,
        };
        let writer = Arc::new(Writer::new(connection));
        let readers = Arc::new(Readers::new(folder));
        let pins = PinCounts::default();
        if let Err(error) = sweep_catalogue(&writer, &pins) {
            tracing::warn!(%error, "cannot sweep the catalogue");
        }
        let live = HashSet::from_iter(writer.transact(jobs::named_segments)?);
        let segments = Arc::new(Segments::open(folder, &live, cache_bytes)?);
        loop {
            match upgrade(&writer, &segments) {
                Err(StoreError::Full) if disk.give_up_reserve() || live.iter().any(|&id| segments.drop_index(id)) => {}
                upgraded => break upgraded?,
            }
        }
        Ok(Self {
            folder: folder.to_owned(),
            indexer: Indexer::open(folder, readers.clone(), writer.clone())?,
            readers,
            writer,
            epoch: CurrentEpoch::new(segments.clone()),
            segments,
            caches: Caches::default(),
            disk,
            pins,
            written_at: Mutex::new(Instant::now()),
            next_index_try: Mutex::default(),
        })
    }
}

/// Forgets the chunks and segments that an interrupted ingestion had committed of a file that it never finished.
fn sweep_catalogue(writer: &Writer, pins: &PinCounts) -> Result<()> {
    pins.drop_unused_chunks(writer)?;
    let sql = "DELETE FROM segments WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE segment = id)";
    Ok(writer.transact(|connection| connection.run(sql, []).map(drop))?)
}

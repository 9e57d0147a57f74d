//! Implements the traits of a backend for a data folder.

mod blob_store;
mod catalogue;
mod index;

use std::io;

use whyred_store::{Backend, BlobStore, Checked, QUIET_AFTER, Result, Usage};

use crate::catalogue::sqlite::{FORMAT_VERSION, Sql};
use crate::disk_space::RESERVE_BYTES;
use crate::files::size_to_depth;
use crate::store::EmbeddedBackend;
use crate::{backup, checking};

impl Backend for EmbeddedBackend {
    fn check(&self) -> Result<Checked> {
        checking::find_damage(self)
    }

    fn back_up(&self, to: &mut dyn io::Write) -> Result<()> {
        backup::write_backup(self, to)
    }

    fn usage(&self) -> Result<Usage> {
        let sql = "SELECT count(*), count(length(content)), coalesce(sum(size), 0), coalesce(sum(length(content)), 0) FROM segments";
        let sums: Vec<(i64, i64, i64, i64)> = self.readers.begin()?.all(sql, [], |row| row.try_into())?;
        let (segments, small_writes, file_bytes, small_bytes) = sums.into_iter().next().unwrap_or_default();
        let indexed_bytes = file_bytes as u64 + self.indexer.disk_bytes();
        Ok(Usage {
            format_version: FORMAT_VERSION,
            disk_bytes: indexed_bytes + size_to_depth(&self.folder, 1),
            segments: (segments - small_writes) as u64,
            pending_writes: small_writes as u64,
            settled_bytes: indexed_bytes + self.catalogue_size()? + 2 * (RESERVE_BYTES + small_bytes as u64),
            ..Usage::default()
        })
    }

    fn release_unused_memory(&self) {
        self.segments.cache.clear_if_unused();
        self.readers.close_spare_connections();
    }

    fn upkeep(&self) -> Result<()> {
        self.keep_reserve();
        let is_quiet = self.idle_time() >= QUIET_AFTER;
        self.indexer.upkeep(is_quiet, self.disk.available())?;
        self.build_missing_block_indexes()?;
        if is_quiet {
            self.writer.release_space()?;
        }
        Ok(())
    }
}

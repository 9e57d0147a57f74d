//! Applies the catalogue's changes to the tantivy index in a folder, and merges its segments.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use roaring::RoaringBitmap;
use rusqlite::Connection;
use tantivy::index::{SegmentId, SegmentMeta};
use tantivy::indexer::{IndexWriterOptions, NoMergePolicy};
use tantivy::{Index, IndexSettings, IndexSortByField, IndexWriter, Order, SegmentReader};
use whyred_store::Result;

use super::committed::{exists, stamp};
use super::delta::{Changes, Delta};
use super::document::{Encoder, FIELDS, JOB_NO};
use super::index_segment::docs_of;
use super::query::{DocsQuery, bit_set};
use crate::catalogue::jobs::generation;
use crate::files::index_error;

/// Erasing a job rewrites its segment, so this bounds the time that takes. Smaller segments would slow every query.
const MAX_SEGMENT_JOBS: u32 = 48_000;
/// A large backlog is committed in batches of this many jobs, which bounds memory.
const JOBS_PER_COMMIT: usize = MAX_SEGMENT_JOBS as usize / 4;
const WRITER_MEMORY: usize = 64 << 20;
/// Outlines are read one at a time, so the blocks that are decompressed for each are small.
const STORE_BLOCK_BYTES: usize = 2048;

/// Writes to the index in one folder. Only one may exist for a folder at a time.
pub(super) struct Writer(IndexWriter);

impl Writer {
    /// Opens the index in `folder`, or creates one there.
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let open = || {
            let index = if exists(folder) { Index::open_in_dir(folder)? } else { create(folder)? };
            let options = IndexWriterOptions::builder().memory_budget_per_thread(WRITER_MEMORY).num_merge_threads(1);
            let writer: IndexWriter = index.writer_with_options(options.build())?;
            writer.set_merge_policy(Box::new(NoMergePolicy));
            // A crash or a full disk may have left files that no commit names.
            writer.garbage_collect_files().wait()?;
            Ok(Self(writer))
        };
        open().map_err(index_error)
    }

    /// Brings the index from the generation `since` to the one that `catalogue` sees, and returns that generation.
    ///
    /// Jobs that `delta` has are not loaded again.
    pub(super) fn catch_up(&mut self, catalogue: &Connection, since: u64, delta: &Delta) -> Result<u64> {
        let reached = generation(catalogue)?;
        let changes = Changes::after(catalogue, since)?;
        if changes.outdated.is_empty() {
            return Ok(since);
        }
        let outdated = Arc::new(changes.outdated);
        let find = move |reader: &SegmentReader| {
            Ok(bit_set(reader.max_doc(), &docs_of(&reader.fast_fields().u64(JOB_NO)?, &outdated)))
        };
        self.0.delete_query(Box::new(DocsQuery::new(find))).map_err(index_error)?;
        let mut encoder = Encoder::new();
        for (count, (job, changed)) in (1..).zip(changes.versions) {
            let document = delta.get_or_load(catalogue, job, changed)?;
            self.0.add_document(encoder.encode(&document)).map_err(index_error)?;
            if count % JOBS_PER_COMMIT == 0 {
                // Under the old stamp, readers still take all these jobs from the delta.
                self.commit(since)?;
            }
        }
        self.commit(reached)?;
        Ok(reached)
    }

    /// Rewrites each segment that holds a document of one of these jobs, which must all have been deleted from it.
    pub(super) fn erase(&mut self, jobs: &RoaringBitmap) -> Result<()> {
        let mut erase = || {
            let mut holders = Vec::new();
            for segment in self.0.index().searchable_segments()? {
                if segment.meta().has_deletes() {
                    let job_numbers = SegmentReader::open(&segment)?.fast_fields().u64(JOB_NO)?;
                    if !docs_of(&job_numbers, jobs).is_empty() {
                        holders.push(segment.id());
                    }
                }
            }
            holders.into_iter().try_for_each(|segment| self.0.merge(&[segment]).wait().map(drop))
        };
        erase().map_err(index_error)
    }

    /// Removes the files that no commit names any more, and ends the writer's threads.
    pub(super) fn finish(self) -> Result<()> {
        self.0.garbage_collect_files().wait().map_err(index_error)?;
        self.0.wait_merging_threads().map_err(index_error)
    }

    /// Commits under the stamp of a generation, and then merges segments until no merge is due.
    fn commit(&mut self, generation: u64) -> Result<()> {
        let mut commit = || {
            let mut prepared = self.0.prepare_commit()?;
            prepared.set_payload(&stamp(generation));
            prepared.commit()?;
            loop {
                let due = next_merge(self.0.index().searchable_segment_metas()?);
                if due.is_empty() {
                    return Ok(());
                }
                self.0.merge(&due).wait()?;
            }
        };
        commit().map_err(index_error)
    }
}

fn create(folder: &Path) -> tantivy::Result<Index> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    let settings = IndexSettings {
        sort_by_field: Some(IndexSortByField { field: JOB_NO.to_owned(), order: Order::Asc }),
        docstore_blocksize: STORE_BLOCK_BYTES,
        docstore_compress_dedicated_thread: false,
        ..IndexSettings::default()
    };
    Index::builder().schema(FIELDS.schema.clone()).settings(settings).create_in_dir(folder)
}

/// Returns the segments to merge next, or none if no merge is due.
///
/// A segment is merged with all smaller ones once these have as many jobs as it has, so a job is rewritten only a few
/// times. A segment is rewritten by itself once a quarter of its documents are deleted.
fn next_merge(mut segments: Vec<SegmentMeta>) -> Vec<SegmentId> {
    segments.sort_by_key(|segment| Reverse(segment.num_docs()));
    let jobs_in = |segments: &[SegmentMeta]| segments.iter().map(SegmentMeta::num_docs).sum::<u32>();
    for first in 0..segments.len().saturating_sub(1) {
        let group = &segments[first..];
        if jobs_in(&group[1..]) >= group[0].num_docs() && jobs_in(group) <= MAX_SEGMENT_JOBS {
            return group.iter().map(SegmentMeta::id).collect();
        }
    }
    let wasteful = segments.iter().find(|segment| segment.num_deleted_docs() > segment.max_doc() / 4);
    wasteful.map(SegmentMeta::id).into_iter().collect()
}

//! The tantivy index of a segment's trigrams, with one document for each block.
//!
//! Only the rarer trigrams are terms. A file beside tantivy's has a bit for each hash of a trigram, which is set for
//! the common ones.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use tantivy::directory::{MmapDirectory, OwnedBytes, TerminatingWrite};
use tantivy::error::DataCorruption;
use tantivy::postings::SegmentPostings;
use tantivy::schema::{BytesOptions, Field, IndexRecordOption, Schema};
use tantivy::{Directory, DocSet, Index, InvertedIndexReader, Result, SegmentReader, TantivyDocument, Term};

use super::grams::{Grams, HASHES};

const FIELD: Field = Field::from_field_id(0);
const COMMON_FILE: &str = "common-trigrams";
/// A trigram in more than one of this many blocks rules out too few to be worth its space.
const COMMON_SHARE: usize = 3;
/// This many hashes share a term, because a term takes more space in tantivy's dictionary than several postings.
const HASHES_PER_TERM: u16 = 4;
/// The memory budget only sizes the writer's table of terms, of which there are few.
const WRITER_MEMORY: usize = 4 << 20;
const DOCUMENTS_AHEAD: usize = 32;

/// The open index of one segment's trigrams.
pub(super) struct TrigramIndex {
    terms: Arc<InvertedIndexReader>,
    common: OwnedBytes,
}

impl TrigramIndex {
    /// Writes the index of these blocks into `folder`.
    pub(super) fn write(folder: &Path, blocks: &[Grams]) -> Result<()> {
        let common = common_trigrams(blocks);
        let mut schema = Schema::builder();
        schema.add_bytes_field("trigram", BytesOptions::default().set_indexed());
        let builder = Index::builder().schema(schema.build());
        // With a single segment, a document's id is its block's number.
        let mut writer = builder.single_segment_index_writer(MmapDirectory::open(folder)?, WRITER_MEMORY)?;
        // The writer uses one core, so another makes its documents.
        let (sender, documents) = mpsc::sync_channel(DOCUMENTS_AHEAD);
        thread::scope(|scope| {
            let common = &common;
            scope.spawn(move || blocks.iter().try_for_each(|block| sender.send(document_of(block, common)).ok()));
            documents.into_iter().try_for_each(|document| writer.add_document(document))
        })?;
        let index = writer.finalize()?;
        let mut file = index.directory().open_write(Path::new(COMMON_FILE))?;
        file.write_all(&common)?;
        file.terminate()?;
        Ok(index.directory().sync_directory()?)
    }

    /// Opens the index in `folder`, which must be for this many blocks.
    pub(super) fn open(folder: &Path, block_count: u32) -> Result<Self> {
        let index = Index::open_in_dir(folder)?;
        let reader = index.searchable_segments()?.first().map(SegmentReader::open).transpose()?;
        let reader = reader.filter(|reader| reader.max_doc() == block_count);
        let reader = reader.ok_or_else(|| DataCorruption::comment_only("the index is another segment's"))?;
        let common = index.directory().open_read(Path::new(COMMON_FILE))?.read_bytes()?;
        Ok(Self { terms: reader.inverted_index(FIELD)?, common })
    }

    /// Drops the blocks that certainly lack the trigram with this hash.
    pub(super) fn narrow(&self, blocks: &mut Vec<u32>, hash: u16) -> Result<()> {
        if !is_common(&self.common, hash) {
            let term = Term::from_field_bytes(FIELD, &term_of(hash));
            let postings = self.terms.read_postings(&term, IndexRecordOption::Basic)?;
            let mut having = postings.unwrap_or_else(SegmentPostings::empty);
            blocks.retain(|&block| having.doc() <= block && having.seek(block) == block);
        }
        Ok(())
    }
}

/// Returns a bit for each hash, which is set if too many blocks have it.
fn common_trigrams(blocks: &[Grams]) -> Vec<u8> {
    let mut counts = vec![0u32; HASHES];
    for &hash in blocks.iter().flat_map(|block| &block.trigrams) {
        counts[usize::from(hash)] += 1;
    }
    let most_for_rare = (blocks.len() / COMMON_SHARE).max(2) as u32;
    let bits = |counts: &[u32]| counts.iter().rev().fold(0, |bits, &count| bits << 1 | u8::from(count > most_for_rare));
    counts.chunks(8).map(bits).collect()
}

fn is_common(common: &[u8], hash: u16) -> bool {
    common[usize::from(hash / 8)] & 1 << (hash % 8) != 0
}

fn term_of(hash: u16) -> [u8; 2] {
    (hash / HASHES_PER_TERM).to_be_bytes()
}

/// Returns a document with the term of each rare trigram of a block.
fn document_of(block: &Grams, common: &[u8]) -> TantivyDocument {
    let mut terms =
        Vec::from_iter(block.trigrams.iter().copied().filter(|&hash| !is_common(common, hash)).map(term_of));
    terms.dedup();
    let mut document = TantivyDocument::new();
    for term in terms {
        document.add_bytes(FIELD, &term);
    }
    document
}

//! The block index: a tantivy index for each segment, with one document per block of log.
//!
//! Its terms are the rarer trigrams of the blocks' folded text. One more file holds the common trigrams in order and
//! where each block's Bloom filter of long grams ends, as two lists in postcard's encoding, and then those filters.

mod grams;

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use tantivy::directory::{MmapDirectory, OwnedBytes, TerminatingWrite};
use tantivy::postings::SegmentPostings;
use tantivy::schema::{BytesOptions, Field, IndexRecordOption, Schema};
use tantivy::{Directory, DocSet, Index, InvertedIndexReader, SegmentReader, TantivyDocument, Term};
use whyred_model::fold_into;
use whyred_query::Prefilter;
use whyred_store::{DistinctTrigrams, Result, Segment, StoreError, in_background, trigrams};

use self::grams::{TERMS, drop_shared_prefixes, filter_of, long_grams, may_hold, term_of};
use crate::files::index_error;

const FIELD: Field = Field::from_field_id(0);
const FILTERS_FILE: &str = "long-grams";
/// The CRC-32 of all other files, some of which tantivy gives none. It is written last.
const CHECKSUM_FILE: &str = "checksum";
const CHECKSUM_BUFFER: usize = 64 << 10;
/// The memory budget only sizes the writer's table of terms, of which there are few.
const WRITER_MEMORY: usize = 4 << 20;
/// A trigram in more than one of this many blocks rules out too few to be worth its space.
const COMMON_SHARE: usize = 5;
const BLOCKS_PER_TASK: usize = 32;
/// More grams of one text, or more texts of one term, than this narrow the proposed blocks no further.
const MAX_GRAMS: usize = 64;
const MAX_TEXTS: usize = 64;

/// The open block index of one segment.
pub(crate) struct BlockIndex {
    terms: Arc<InvertedIndexReader>,
    /// The trigrams that are too common to be indexed, sorted.
    common: Vec<u32>,
    /// Where each block's Bloom filter ends in `filters`.
    filter_ends: Vec<usize>,
    filters: OwnedBytes,
}

/// The distinct trigrams of one block, and the Bloom filter of its long grams.
struct Grams {
    trigrams: Vec<u32>,
    filter: Vec<u8>,
}

impl BlockIndex {
    /// Builds the index of a segment, in place of whatever is in `folder`.
    pub(crate) fn build(folder: &Path, segment: &Segment) -> Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        let read = |(distinct, folded, text): &mut (DistinctTrigrams, Vec<u8>, Vec<u8>), block| {
            segment.scan_block(block, |text| {
                fold_into(text, folded);
                false
            })?;
            drop_shared_prefixes(folded, text);
            Ok(Grams { trigrams: distinct.of(text), filter: filter_of(text) })
        };
        let blocks = (0..segment.block_count()).into_par_iter().with_min_len(BLOCKS_PER_TASK);
        let blocks = blocks.map_init(|| (DistinctTrigrams::default(), Vec::new(), Vec::new()), read);
        write(folder, &in_background(|| blocks.collect::<Result<Vec<_>>>())?).map_err(index_error)?;
        let mut file = fs::File::create(folder.join(CHECKSUM_FILE))?;
        file.write_all(&checksum(folder)?)?;
        Ok(file.sync_all()?)
    }

    /// Returns true if `folder` holds a finished index.
    pub(crate) fn exists(folder: &Path) -> bool {
        fs::metadata(folder.join(CHECKSUM_FILE)).is_ok_and(|file| file.len() > 0)
    }

    /// Returns true if the index in `folder` matches its checksum, or None if it is missing or unfinished.
    pub(crate) fn is_intact(folder: &Path) -> Option<bool> {
        let stored = fs::read(folder.join(CHECKSUM_FILE)).ok().filter(|stored| !stored.is_empty())?;
        Some(checksum(folder).is_ok_and(|actual| stored == actual))
    }

    /// Opens the index of a segment, after verifying its checksum.
    pub(crate) fn open(folder: &Path, segment: &Segment) -> Result<Self> {
        let open = || {
            if Self::is_intact(folder) != Some(true) {
                return Ok(None);
            }
            let (index, path) = (Index::open_in_dir(folder)?, Path::new(FILTERS_FILE));
            let readers =
                index.searchable_segments()?.iter().map(SegmentReader::open).collect::<tantivy::Result<Vec<_>>>()?;
            let Some(reader) = readers.first().filter(|reader| reader.max_doc() == segment.block_count()) else {
                return Ok(None);
            };
            let bytes = index.directory().open_read(path)?.read_bytes()?;
            let Ok(((common, filter_ends), rest)) = postcard::take_from_bytes(&bytes) else { return Ok(None) };
            let filters = bytes.slice(bytes.len() - rest.len()..bytes.len());
            Ok(Some(Self { terms: reader.inverted_index(FIELD)?, common, filter_ends, filters }))
        };
        open().map_err(index_error)?.ok_or_else(|| {
            StoreError::Damaged("the index is missing, fails its checksum, or is another segment's".to_owned())
        })
    }

    /// Returns at least every block that meets the prefilter.
    pub(crate) fn candidates(&self, prefilter: &Prefilter) -> Result<RoaringBitmap> {
        let mut blocks: Vec<u32> = (0..self.filter_ends.len() as u32).collect();
        self.narrow(&mut blocks, prefilter)?;
        Ok(blocks.into_iter().collect())
    }

    /// Drops the blocks that cannot meet `prefilter`.
    fn narrow(&self, blocks: &mut Vec<u32>, prefilter: &Prefilter) -> Result<()> {
        match prefilter {
            Prefilter::All(parts) => parts.iter().take(MAX_TEXTS).try_for_each(|part| self.narrow(blocks, part)),
            Prefilter::Text(text) => self.narrow_to_text(blocks, text),
            Prefilter::Any(options) => {
                let before = std::mem::take(blocks);
                for option in options {
                    let mut own = before.clone();
                    self.narrow(&mut own, option)?;
                    blocks.extend(own);
                }
                blocks.sort_unstable();
                blocks.dedup();
                Ok(())
            }
        }
    }

    fn narrow_to_text(&self, blocks: &mut Vec<u32>, text: &[u8]) -> Result<()> {
        let step = text.len() / MAX_GRAMS + 1;
        for trigram in trigrams(text).filter(|trigram| self.common.binary_search(trigram).is_err()).step_by(step) {
            if blocks.is_empty() {
                break;
            }
            let term = Term::from_field_bytes(FIELD, &term_of(trigram).to_be_bytes());
            let mut having =
                self.terms.read_postings(&term, IndexRecordOption::Basic)?.unwrap_or_else(SegmentPostings::empty);
            blocks.retain(|&block| having.doc() <= block && having.seek(block) == block);
        }
        let hashes = long_grams(text);
        blocks.retain(|&block| {
            let start = block.checked_sub(1).map_or(0, |previous| self.filter_ends[previous as usize]);
            let filter = &self.filters[start..self.filter_ends[block as usize]];
            hashes.iter().step_by(step).all(|&hash| may_hold(filter, hash))
        });
        Ok(())
    }
}

/// Returns the CRC-32 of an index's files. They pass through a small buffer, since fresh memory is slower to fill.
fn checksum(folder: &Path) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    for entry in walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        if entry.file_name() == CHECKSUM_FILE {
            continue;
        }
        let mut file = BufReader::with_capacity(CHECKSUM_BUFFER, fs::File::open(entry.path())?);
        while !file.fill_buf()?.is_empty() {
            hasher.update(file.buffer());
            file.consume(CHECKSUM_BUFFER);
        }
    }
    Ok(hasher.finalize().to_le_bytes())
}

/// Writes the index of these blocks.
fn write(folder: &Path, blocks: &[Grams]) -> tantivy::Result<()> {
    let counts = TrigramCounts::of(blocks);
    let mut schema = Schema::builder();
    schema.add_bytes_field("trigram", BytesOptions::default().set_indexed());
    let builder = Index::builder().schema(schema.build());
    // With a single segment, a document's id is its block's number.
    let mut writer = builder.single_segment_index_writer(MmapDirectory::open(folder)?, WRITER_MEMORY)?;
    // The writer uses one core, so another makes its documents.
    let (sender, documents) = mpsc::sync_channel(BLOCKS_PER_TASK);
    thread::scope(|scope| {
        let counts = &counts;
        scope.spawn(move || blocks.iter().try_for_each(|block| sender.send(document_of(block, counts)).ok()));
        documents.into_iter().try_for_each(|document| writer.add_document(document))
    })?;
    let index = writer.finalize()?;

    let end = |total: &mut usize, block: &Grams| {
        *total += block.filter.len();
        Some(*total)
    };
    let mut file = index.directory().open_write(Path::new(FILTERS_FILE))?;
    let lists = postcard::to_stdvec(&(counts.common, Vec::from_iter(blocks.iter().scan(0, end))));
    file.write_all(&lists.map_err(io::Error::other)?)?;
    blocks.iter().try_for_each(|block| file.write_all(&block.filter))?;
    file.terminate()?;
    Ok(index.directory().sync_directory()?)
}

/// Returns a document with the term of each rare trigram of a block.
fn document_of(block: &Grams, counts: &TrigramCounts) -> TantivyDocument {
    let mut has_term = [false; TERMS];
    for &trigram in block.trigrams.iter().filter(|&&trigram| !counts.is_common(trigram)) {
        has_term[usize::from(term_of(trigram))] = true;
    }
    let mut document = TantivyDocument::new();
    for (term, _) in (0..=u16::MAX).zip(has_term).filter(|&(_, is_present)| is_present) {
        document.add_bytes(FIELD, &term.to_be_bytes());
    }
    document
}

/// How many blocks of a segment have each trigram.
struct TrigramCounts {
    /// A table for each last byte of a trigram. It is empty if no trigram ends in that byte.
    tables: Vec<Vec<u16>>,
    /// A trigram in more blocks than this is common.
    most_for_rare: u16,
    /// The common trigrams, sorted.
    common: Vec<u32>,
}

impl TrigramCounts {
    fn of(blocks: &[Grams]) -> Self {
        let most_for_rare = (blocks.len() / COMMON_SHARE).max(2) as u16;
        let mut tables = vec![Vec::<u16>::new(); 256];
        let mut common = Vec::new();
        for &trigram in blocks.iter().flat_map(|block| &block.trigrams) {
            let table = &mut tables[trigram as usize >> 16];
            table.resize(1 << 16, 0);
            let count = &mut table[trigram as usize & 0xffff];
            *count += 1;
            if *count == most_for_rare + 1 {
                common.push(trigram);
            }
        }
        common.sort_unstable();
        Self { tables, most_for_rare, common }
    }

    /// `trigram` must be one of those that were counted.
    fn is_common(&self, trigram: u32) -> bool {
        self.tables[trigram as usize >> 16][trigram as usize & 0xffff] > self.most_for_rare
    }
}

#[cfg(test)]
mod tests {
    use whyred_model::{Digest, fold};
    use whyred_store::{Cache, SegmentWriter};

    use super::*;

    #[test]
    fn every_block_that_holds_a_text_is_proposed_and_few_others_are() {
        let mut rng = fastrand::Rng::with_seed(9);
        let mut word = || {
            (0..rng.usize(2..9))
                .map(|_| rng.choice("abcdefGHIJklmnop7/é\u{212a}".chars().collect::<Vec<_>>()).unwrap())
                .collect()
        };
        let words: Vec<String> = (0..3000).map(|_| word()).collect();
        let mut lines = vec![String::new()];
        for _ in 0..40_000 {
            let previous = lines.last().unwrap();
            let start = &previous[..previous.floor_char_boundary(rng.usize(..60))];
            let some = &words[lines.len() / 14..][..100];
            lines.push((0..5).fold(start.to_owned(), |line, _| line + " " + rng.choice(some).unwrap()));
        }
        let (mut writer, raw) = (SegmentWriter::default(), lines.join("\n"));
        writer.add_chunk(Digest::default(), raw.as_bytes()).unwrap();
        let bytes = Box::new(Arc::new(writer.finish().unwrap()));
        let segment = Segment::open("test".to_owned(), bytes, Arc::new(Cache::new(1 << 20))).unwrap();
        assert!(segment.raw_chunk(0).unwrap() == raw.as_bytes());
        let folder = tempfile::tempdir().unwrap();
        BlockIndex::build(folder.path(), &segment).unwrap();
        let index = BlockIndex::open(folder.path(), &segment).unwrap();

        let mut texts = Vec::new();
        for block in 0..segment.block_count() {
            let keep = |text: &str| {
                texts.push(String::from_utf8(fold(text)).unwrap());
                false
            };
            segment.scan_block(block, keep).unwrap();
        }
        let (mut holding, mut proposed) = (0, 0);
        for _ in 0..1500 {
            let line = rng.choice(&lines[1..]).unwrap();
            let start = line.floor_char_boundary(rng.usize(..line.len()));
            let text =
                String::from_utf8(fold(&line[start..line.ceil_char_boundary(start + rng.usize(1..30))])).unwrap();
            let expected: RoaringBitmap =
                (0..).zip(&texts).filter(|(_, block)| block.contains(&text)).map(|(block, _)| block).collect();
            let found = index.candidates(&Prefilter::Text(text.clone().into())).unwrap();
            assert!(expected.is_subset(&found), "{text}");
            if text.len() > 15 {
                (holding, proposed) = (holding + expected.len(), proposed + found.len());
            }
        }
        assert!(
            texts.len() > 15 && proposed < 3 * holding,
            "{proposed} blocks proposed, of which {holding} hold the text"
        );

        let filters = folder.path().join(FILTERS_FILE);
        let mut damaged = fs::read(&filters).unwrap();
        damaged[20_000] ^= 1;
        drop(index);
        fs::write(filters, damaged).unwrap();
        assert!(BlockIndex::open(folder.path(), &segment).is_err());
    }
}

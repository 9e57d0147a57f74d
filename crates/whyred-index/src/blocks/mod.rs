//! The block index finds the blocks of one segment that may hold a text.
//!
//! It has two parts. `filters` has Bloom filters of word pairs and of long grams, and rules out most segments after
//! reading a few kilobytes. `trigrams` is a tantivy index, which is only opened for the blocks that those leave.

mod filters;
mod grams;
mod spacing;
mod trigrams;

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use tantivy::Directory;
use tantivy::directory::MmapDirectory;
use whyred_query::Prefilter;
use whyred_store::{Result, Segment, StoreError, in_background};

use self::filters::Filters;
use self::grams::{Extractor, WordPairs};
use self::spacing::single_spaced;
use self::trigrams::TrigramIndex;
use crate::files::index_error;

const FILTERS_FILE: &str = "filters";
/// Holds the CRC-32 of the trigrams' files, some of which tantivy gives none, and then that of the filters. It is
/// written last.
const CHECKSUM_FILE: &str = "checksum";
const CHECKSUM_BUFFER: usize = 64 << 10;
/// More grams of one text, or more texts of one term, than this narrow the proposed blocks no further.
const MAX_GRAMS: usize = 64;
const MAX_TEXTS: usize = 64;

/// The open block index of one segment.
pub(crate) struct BlockIndex {
    folder: PathBuf,
    filters: Filters,
    trigrams: OnceLock<Result<TrigramIndex>>,
}

/// Drops the blocks that certainly lack a case-folded and single-spaced text.
type Narrow<'a> = &'a dyn Fn(&mut Vec<u32>, &[u8]) -> Result<()>;

impl BlockIndex {
    /// Builds the index of a segment, in place of whatever is in `folder`.
    pub(crate) fn build(folder: &Path, segment: &Segment) -> Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        let pairs = WordPairs::default();
        let read = |extractor: &mut Extractor, block| {
            let mut grams = None;
            segment.scan_block(block, |text| {
                grams = Some(extractor.grams_of(text, &pairs));
                false
            })?;
            Ok(grams.expect("the block was read"))
        };
        let blocks = (0..segment.block_count()).into_par_iter().map_init(Extractor::default, read);
        let blocks = in_background(|| blocks.collect::<Result<Vec<_>>>())?;
        let filters = Filters::encode(&blocks, &pairs.into_hashes(), segment.size());
        write_synced(&folder.join(FILTERS_FILE), &filters)?;
        TrigramIndex::write(folder, &blocks).map_err(index_error)?;
        let checksums = [checksum_of_trigrams(folder)?, crc32fast::hash(&filters).to_le_bytes()];
        Ok(write_synced(&folder.join(CHECKSUM_FILE), checksums.as_flattened())?)
    }

    /// Returns true if `folder` holds a finished index of this format.
    pub(crate) fn exists(folder: &Path) -> bool {
        stored_checksums(folder).is_some()
    }

    /// Returns true if the index in `folder` matches its checksums, or None if it is missing or unfinished.
    pub(crate) fn is_intact(folder: &Path) -> Option<bool> {
        let [of_trigrams, of_filters] = stored_checksums(folder)?;
        let filters = fs::read(folder.join(FILTERS_FILE));
        let are_filters_intact = filters.is_ok_and(|filters| crc32fast::hash(&filters).to_le_bytes() == of_filters);
        Some(are_filters_intact && checksum_of_trigrams(folder).is_ok_and(|actual| actual == of_trigrams))
    }

    /// Opens the index of a segment whose file has this size. Each part is verified when it is first read.
    pub(crate) fn open(folder: &Path, segment_size: u64) -> Result<Self> {
        let map = || Ok(MmapDirectory::open(folder)?.open_read(Path::new(FILTERS_FILE))?.read_bytes()?);
        let filters = Filters::open(map().map_err(index_error)?, segment_size)?;
        Ok(Self { folder: folder.to_owned(), filters, trigrams: OnceLock::new() })
    }

    /// Returns at least every block that meets the prefilter. It fails if a part that it reads is damaged.
    pub(crate) fn candidates(&self, prefilter: &Prefilter) -> Result<RoaringBitmap> {
        let mut blocks = Vec::from_iter(0..self.filters.block_count());
        narrow(&mut blocks, prefilter, &|blocks, text| {
            narrow_by_each(blocks, grams::word_pairs(text), |blocks, hash| {
                self.filters.may_have_pair(hash).map(|may_have| blocks.retain(|_| may_have))
            })?;
            narrow_by_each(blocks, grams::long_grams(text), |blocks, hash| self.filters.narrow(blocks, hash))
        })?;
        narrow(&mut blocks, prefilter, &|blocks, text| {
            narrow_by_each(blocks, grams::trigrams(text), |blocks, hash| {
                self.trigrams()?.narrow(blocks, hash).map_err(index_error)
            })
        })?;
        Ok(blocks.into_iter().collect())
    }

    fn trigrams(&self) -> Result<&TrigramIndex> {
        let open = || {
            let stored = stored_checksums(&self.folder).map(|[of_trigrams, _]| of_trigrams);
            if stored != Some(checksum_of_trigrams(&self.folder)?) {
                return Err(StoreError::Damaged("the index's trigrams fail their checksum".to_owned()));
            }
            TrigramIndex::open(&self.folder, self.filters.block_count()).map_err(index_error)
        };
        self.trigrams.get_or_init(open).as_ref().map_err(StoreError::clone)
    }
}

/// Drops the blocks that cannot meet `prefilter`.
fn narrow(blocks: &mut Vec<u32>, prefilter: &Prefilter, by_text: Narrow<'_>) -> Result<()> {
    match prefilter {
        _ if blocks.is_empty() => Ok(()),
        Prefilter::All(parts) => parts.iter().take(MAX_TEXTS).try_for_each(|part| narrow(blocks, part, by_text)),
        Prefilter::Text(text) | Prefilter::Phrase(text) => {
            let mut spaced = Vec::new();
            single_spaced(text, &mut spaced);
            by_text(blocks, &spaced)
        }
        Prefilter::Any(options) => {
            let before = std::mem::take(blocks);
            for option in options {
                let mut own = before.clone();
                narrow(&mut own, option, by_text)?;
                blocks.extend(own);
            }
            blocks.sort_unstable();
            blocks.dedup();
            Ok(())
        }
    }
}

/// Narrows the blocks by grams that are spread over a text, until none is left.
fn narrow_by_each<Hash: Copy>(
    blocks: &mut Vec<u32>,
    hashes: impl Iterator<Item = Hash>,
    by_gram: impl Fn(&mut Vec<u32>, Hash) -> Result<()>,
) -> Result<()> {
    let hashes = Vec::from_iter(hashes);
    for &hash in hashes.iter().step_by(hashes.len() / MAX_GRAMS + 1) {
        if blocks.is_empty() {
            break;
        }
        by_gram(blocks, hash)?;
    }
    Ok(())
}

fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = fs::File::create(path)?;
    file.write_all(content)?;
    file.sync_all()
}

/// Reads the two checksums. Returns None if the index is missing or unfinished, or of format 1, which has only one.
fn stored_checksums(folder: &Path) -> Option<[[u8; 4]; 2]> {
    fs::read(folder.join(CHECKSUM_FILE)).ok()?.as_chunks().0.try_into().ok()
}

/// Returns the CRC-32 of the trigrams' files. They pass through a small buffer, since fresh memory is slower to fill.
fn checksum_of_trigrams(folder: &Path) -> io::Result<[u8; 4]> {
    let mut hasher = crc32fast::Hasher::new();
    for entry in walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name() {
        let entry = entry?;
        if entry.file_name() == CHECKSUM_FILE || entry.file_name() == FILTERS_FILE {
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use whyred_model::{Digest, fold};
    use whyred_store::{Cache, SegmentWriter};

    use super::*;

    const GAPS: [&str; 8] = [" ", " ", " ", " ", " ", "      ", "\t", " \u{a0}"];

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
            lines.push(
                (0..5).fold(start.to_owned(), |line, _| line + rng.choice(GAPS).unwrap() + rng.choice(some).unwrap()),
            );
        }
        let (mut writer, raw) = (SegmentWriter::default(), lines.join("\n"));
        writer.add_chunk(Digest::default(), raw.as_bytes()).unwrap();
        let bytes = Box::new(Arc::new(writer.finish().unwrap().bytes));
        let segment = Segment::open("test".to_owned(), bytes, Arc::new(Cache::new(1 << 20))).unwrap();
        assert!(segment.raw_chunk(0).unwrap() == raw.as_bytes());
        let folder = tempfile::tempdir().unwrap();
        BlockIndex::build(folder.path(), &segment).unwrap();
        let index = BlockIndex::open(folder.path(), segment.size()).unwrap();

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
            let phrase = Vec::from_iter(text.split_whitespace()).join(" ");
            assert!(expected.is_subset(&index.candidates(&Prefilter::Phrase(phrase.into())).unwrap()), "{text}");
            if text.len() > 15 {
                (holding, proposed) = (holding + expected.len(), proposed + found.len());
            }
        }
        assert!(
            texts.len() > 15 && proposed < 3 * holding,
            "{proposed} blocks proposed, of which {holding} hold the text"
        );

        assert!(BlockIndex::open(folder.path(), segment.size() + 1).is_err());

        // Damage anywhere gives an error or the same blocks, and each search that reads it gives the error.
        let prefilters = Vec::from_iter(lines[1..].iter().step_by(200).map(|line| Prefilter::Text(fold(line))));
        let expected = Vec::from_iter(prefilters.iter().map(|prefilter| index.candidates(prefilter).unwrap()));
        drop(index);
        for name in [FILTERS_FILE, "common-trigrams"] {
            let path = folder.path().join(name);
            let whole = fs::read(&path).unwrap();
            for place in [2, 20, whole.len() / 2, whole.len() - 1] {
                let mut damaged = whole.clone();
                damaged[place] ^= 0xff;
                fs::write(&path, damaged).unwrap();
                assert_eq!(BlockIndex::is_intact(folder.path()), Some(false));
                let Ok(index) = BlockIndex::open(folder.path(), segment.size()) else { continue };
                let found = Vec::from_iter(prefilters.iter().map(|prefilter| index.candidates(prefilter)));
                assert!(found.iter().any(Result::is_err), "{name} at {place}");
                assert!(found.iter().zip(&expected).all(|(found, right)| found.iter().all(|found| found == right)));
            }
            fs::write(&path, whole).unwrap();
        }
    }
}

//! A segment is an immutable file of log text, which stores each distinct line once.
//!
//! ```text
//! magic | zstd frames of prefixes, pages, the dictionary and blocks | zstd frame of the directory | its Frame
//! ```
//!
//! Lines are numbered in order of first appearance. A block holds the searchable form of a range of
//! them, and apart from it the patches that lead back to the raw form and the chunks that use each line.
//! A chunk holds a stretch of one log as runs of line numbers, with the prefixes of its lines. Neighbouring
//! chunks are much alike, so their runs share a page. All structures are in postcard's encoding, and every
//! frame has a checksum. The directory's frame ends with the chunks that have each of a few common words.
//!
//! Layout 1 lacks those, and also the users of lines, which the reader then works out from the runs.

mod block;
mod cache;
mod chunk;
mod common_words;
mod dictionary;
mod frames;
mod lines;
mod page;
mod prefixes;
mod reader;
mod renumbering;
mod users;
mod writer;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::cache::Cache;
pub use self::chunk::Chunk;
pub use self::reader::{Blob, Segment};
pub use self::writer::{FinishedSegment, Packer, SegmentWriter};

/// A new segment starts with these bytes. The last byte is the version of the layout.
const MAGIC: &[u8; 8] = b"whyred\0\x02";
const MAGIC_OF_LAYOUT_1: &[u8; 8] = b"whyred\0\x01";
/// The footer holds the directory's offset, compressed size and uncompressed size, each as a little-endian `u64`.
const FOOTER_BYTES: usize = 24;
/// No valid frame comes near this size, so a larger size is reported as damage instead of being allocated.
const MAX_FRAME_BYTES: u32 = 1 << 30;

/// Consecutive line numbers of a segment.
pub(crate) type Run = Range<u32>;

/// The table of contents of a segment.
#[derive(Default, Serialize, Deserialize)]
struct Directory {
    /// The zstd dictionary with which the text of every block is compressed.
    dictionary: Frame,
    is_large: bool,
    pages: Vec<Frame>,
    blocks: Vec<BlockEntry>,
    chunks: Vec<ChunkEntry>,
}

impl Directory {
    /// Returns the block that holds a line. For a line beyond the last block, returns the number of blocks.
    fn block_of(&self, number: u32) -> u32 {
        self.blocks.partition_point(|block| block.lines.end <= number) as u32
    }
}

/// The location of a zstd frame in a segment. `stored_size` is its compressed size, and `size` its uncompressed size.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Frame {
    offset: u64,
    stored_size: u32,
    size: u32,
}

/// The directory's entry for one block.
#[derive(Serialize, Deserialize)]
struct BlockEntry {
    lines: Run,
    /// The lines, each followed by LF.
    text: Frame,
    /// The block's encoded [`Patch`]es, one after another.
    patches: Frame,
    /// The block's [`users::BlockUsers`]. In layout 1 the frame holds something else, and is not read.
    users: Frame,
}

/// The directory's entry for one chunk. Its position in the directory is the chunk's slot.
///
/// An open segment keeps thousands of these in memory, so the fields are no wider than they need to be.
#[derive(Serialize, Deserialize)]
pub(crate) struct ChunkEntry {
    digest: [u8; 16],
    pub(crate) raw_size: u64,
    pub(crate) lines: u32,
    /// The blocks that hold the chunk's lines, in ascending order.
    pub(crate) blocks: Box<[u32]>,
    /// The lines that this chunk added to the segment. The chunk uses no line with a higher number.
    new_lines: Run,
    page: u32,
    /// The positions of the chunk's runs within its page.
    runs: Range<u32>,
    prefixes: [Frame; 3],
}

/// Restores what the searchable form of a line dropped: the `replaced` bytes at offset `at` become `raw`.
#[derive(Serialize, Deserialize)]
struct Patch<'a> {
    /// The number of lines since the previous patch, or since the block's start.
    line_delta: u32,
    at: usize,
    replaced: usize,
    raw: &'a [u8],
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use whyred_model::{Digest, line};

    use super::*;

    fn random_chunk(rng: &mut fastrand::Rng) -> Vec<u8> {
        let prefixes = [
            "",
            "\u{feff}",
            "2025-04-07T12:57:33.2904078Z ",
            "2025-04-07T12:57:01.0000001Z ",
            "2025-04-07T12:58:60Z ",
            "[2024-05-14T11:19:20.123456789Z] ",
            "2024-05-14T11:19:20.123456Z 01O+",
        ];
        let pieces: [&[u8]; 10] =
            [b"error", b" ", b"\r", b"\x1b[31m", b"^[[0m", b"\xff", b"\0", "é".as_bytes(), b"\t", &[b'x'; 9000]];
        let mut raw = Vec::new();
        for _ in 0..rng.usize(1..200) {
            raw.extend(rng.choice(prefixes).unwrap().bytes());
            (0..rng.usize(..4)).for_each(|_| raw.extend(rng.choice(pieces).unwrap()));
            raw.push(b'\n');
        }
        raw.extend(rng.choice(["", "no line feed", "\r"]).unwrap().bytes());
        raw
    }

    fn write(chunks: &[Vec<u8>]) -> Vec<u8> {
        let mut writer = SegmentWriter::default();
        chunks.iter().for_each(|raw| writer.add_chunk(Digest::of_bytes(raw), raw).unwrap());
        writer.finish().unwrap().bytes
    }

    fn open(bytes: Vec<u8>) -> crate::Result<Segment> {
        Segment::open("test".to_owned(), Box::new(Arc::new(bytes)), Arc::new(Cache::new(1 << 20)))
    }

    #[test]
    fn chunks_come_back_byte_for_byte() {
        let mut rng = fastrand::Rng::with_seed(4);
        let chunks: Vec<Vec<u8>> = (0..120).map(|_| random_chunk(&mut rng)).collect();
        let segment = open(write(&chunks)).unwrap();
        assert!(segment.block_count() > 8 && segment.directory.pages.len() > 1);
        for (slot, raw) in (0..).zip(&chunks) {
            assert!(segment.raw_chunk(slot).unwrap() == *raw, "chunk {slot}");
            let expected: Vec<_> = line::split(raw).skip(1).take(50).map(line::clean).collect();
            let mut visited = Vec::new();
            segment.visit_lines(slot, 1, 50, |text| visited.push(text.to_owned())).unwrap();
            assert!(visited == expected, "chunk {slot}");
            let has_valid_seconds = |raw_line: &&[u8]| !raw_line.starts_with(b"2025-04-07T12:58:60Z");
            let every_third =
                (0..).zip(line::split(raw)).step_by(3).filter(|(_, raw_line)| has_valid_seconds(raw_line));
            let (wanted, times): (Vec<u32>, Vec<_>) =
                every_third.map(|(position, raw_line)| (position, line::RawLine::parse(raw_line).time())).unzip();
            assert_eq!(segment.times(slot, &wanted).unwrap(), times, "chunk {slot}");
        }
    }

    #[test]
    fn a_line_knows_the_chunks_that_use_it_in_both_layouts() {
        let mut rng = fastrand::Rng::with_seed(5);
        let bytes = write(&Vec::from_iter((0..60).map(|_| random_chunk(&mut rng))));
        let as_layout_1 = [MAGIC_OF_LAYOUT_1, &bytes[MAGIC.len()..]].concat();
        for segment in [open(bytes).unwrap(), open(as_layout_1).unwrap()] {
            let runs = Vec::from_iter((0..60).map(|slot| segment.runs(slot).unwrap()));
            for block in 0..segment.block_count() {
                let wanted = Vec::from_iter(segment.block_lines(block).filter(|_| rng.u8(..8) == 0));
                let uses_one = |&slot: &u32| runs[slot as usize].iter().flatten().any(|line| wanted.contains(&line));
                assert_eq!(segment.users_of(block, &wanted).unwrap(), (0..60).filter(uses_one).collect());
            }
        }
    }

    #[test]
    fn a_common_word_has_exactly_the_chunks_that_hold_it() {
        let mut rng = fastrand::Rng::with_seed(7);
        let pieces = ["ERR", "or", "\x1b[31m", "fai", "L", "ed", "\n", "\n", " ", &"x".repeat(30_000)];
        let mut chunk =
            |number| format!("{number}\n{}", String::from_iter((0..40).map(|_| rng.choice(pieces).unwrap())));
        let chunks = Vec::from_iter((0..150).map(|number| chunk(number).into_bytes()));
        let segment = open(write(&chunks)).unwrap();
        for word in ["error", "fail", "failed"] {
            let has_word = |raw: &[u8]| line::clean(raw).to_lowercase().contains(word);
            let expected = roaring::RoaringBitmap::from_iter(
                (0..150).filter(|&slot| line::split(&chunks[slot as usize]).any(has_word)),
            );
            assert!((1..150).contains(&expected.len()), "{word}");
            assert_eq!(segment.users_of_common_word(word.as_bytes()), Some(expected), "{word}");
        }
        assert_eq!(segment.users_of_common_word(b"err"), None);
    }

    #[test]
    fn copying_chunks_gives_the_segment_that_their_text_gives() {
        let mut rng = fastrand::Rng::with_seed(6);
        let chunks = Vec::from_iter((0..90).map(|_| random_chunk(&mut rng)));
        let (mut packer, mut kept) = (Packer::default(), Vec::new());
        for group in chunks.chunks(30) {
            let source = open(write(group)).unwrap();
            for (slot, raw) in (0..).zip(group).filter(|_| rng.u8(..4) > 0) {
                assert!(packer.copy_chunk(&source, slot).unwrap().is_none());
                kept.push(raw.clone());
            }
        }
        assert!(packer.flush().unwrap().unwrap().bytes == write(&kept));
    }

    #[test]
    fn damage_gives_an_error_and_never_other_text() {
        let raw = b"2025-04-07T12:57:33.2904078Z \x1b[31mone\n2025-04-07T12:57:34.2904078Z two\n".to_vec();
        let bytes = write(std::slice::from_ref(&raw));
        let mut noticed = 0;
        for position in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[position] ^= 0x41;
            match open(damaged).and_then(|segment| segment.raw_chunk(0)) {
                Ok(read) => assert_eq!(read, raw),
                Err(_) => noticed += 1,
            }
            assert!(open(bytes[..position].to_vec()).is_err());
        }
        assert!(noticed > bytes.len() * 9 / 10);
    }
}

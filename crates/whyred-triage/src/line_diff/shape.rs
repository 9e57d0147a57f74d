//! Reduces lines to their shapes, and keeps the shapes of a log in bounded memory.

use std::hash::BuildHasher;

use fastbloom::BloomFilter;
use foldhash::quality::FixedState;
use whyred_model::Job;

use crate::diagnosis::Mask;

/// The shapes of a log are a Bloom filter of this many bits a line, within these limits. It takes a new line for an old
/// one less than once in a million, for a log of up to 15 million lines.
const BITS_PER_LINE: u64 = 128;
const FILTER_BITS: (u64, u64) = (1 << 23, 1 << 30);
const HASHES: u32 = 10;
const CACHED_SHAPES: usize = 1 << 17;

/// The hashes of one line with its variable parts masked.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Numbers, times, hashes, temporary names and matrix values are masked.
    pub(super) exact: u64,
    /// So is every word that looks like a path, a file or a version.
    pub(super) loose: u64,
}

/// Works out the shapes of lines.
pub(super) struct Shaper {
    mask: Mask,
    template: String,
    loose: String,
    /// The shapes of recent lines, each under the hash of its line. Two logs share most of their lines.
    cache: Vec<Option<(u64, Shape)>>,
}

/// The shapes that one log has.
pub(super) struct ShapeSet(BloomFilter);

impl Shaper {
    pub(super) fn new(jobs: [&Job; 2]) -> Self {
        Self { mask: Mask::new(jobs), template: String::new(), loose: String::new(), cache: vec![None; CACHED_SHAPES] }
    }

    pub(super) fn shape(&mut self, line: &str) -> Shape {
        let hash = FixedState::default().hash_one(line);
        let slot = hash as usize % CACHED_SHAPES;
        let known = self.cache[slot].filter(|&(own, _)| own == hash);
        let shape = known.map_or_else(|| self.work_out(line), |(_, shape)| shape);
        self.cache[slot] = Some((hash, shape));
        shape
    }

    fn work_out(&mut self, line: &str) -> Shape {
        self.template.clear();
        self.mask.write_shape(line, &mut self.template);
        self.loose.clear();
        for word in self.template.split(' ') {
            let is_variable = word.len() > 1 && word.contains(['/', '\\', '#']);
            if !is_variable && word != "#" {
                self.loose.extend([word, " "]);
            }
        }
        // A line of nothing but such words has no loose shape to speak of.
        let loose = if self.loose.len() > 3 { &self.loose } else { &self.template };
        Shape {
            exact: FixedState::with_seed(1).hash_one(&self.template),
            loose: FixedState::with_seed(2).hash_one(loose),
        }
    }
}

impl ShapeSet {
    pub(super) fn for_lines(lines: u64) -> Self {
        let bits = lines.saturating_mul(BITS_PER_LINE).clamp(FILTER_BITS.0, FILTER_BITS.1);
        Self(BloomFilter::with_num_bits(bits as usize).hashes(HASHES))
    }

    pub(super) fn insert(&mut self, shape: Shape) {
        self.0.insert_hash(shape.exact);
        self.0.insert_hash(shape.loose);
    }

    pub(super) fn contains(&self, hash: u64) -> bool {
        self.0.contains_hash(hash)
    }
}

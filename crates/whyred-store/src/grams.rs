//! Extracts the trigrams of case-folded text, which find words in the job index and in a cluster's block index.

const TRIGRAMS: usize = 1 << 24;

/// Returns every trigram of `text` in order, each packed into the low three bytes of a number.
#[inline]
pub fn trigrams(text: &[u8]) -> impl Iterator<Item = u32> {
    text.array_windows().map(|&[first, second, third]| u32::from_le_bytes([first, second, third, 0]))
}

/// Finds the distinct trigrams of texts. Reuse it, since it allocates a bitmap of 2 MiB.
pub struct DistinctTrigrams {
    /// A bit for each possible trigram. All bits are clear between calls.
    seen: Box<[u64; TRIGRAMS / 64]>,
}

impl Default for DistinctTrigrams {
    fn default() -> Self {
        Self { seen: vec![0; TRIGRAMS / 64].try_into().expect("it has that length") }
    }
}

impl DistinctTrigrams {
    /// Returns each trigram of `text` once, except those that contain a line feed.
    pub fn of(&mut self, text: &[u8]) -> Vec<u32> {
        let mut found = Vec::new();
        for trigram in trigrams(text) {
            let (word, bit) = (&mut self.seen[trigram as usize / 64], 1 << (trigram % 64));
            if *word & bit == 0 {
                *word |= bit;
                found.push(trigram);
            }
        }
        found.iter().for_each(|&trigram| self.seen[trigram as usize / 64] = 0);
        found.retain(|trigram| !trigram.to_le_bytes().contains(&b'\n'));
        found
    }
}

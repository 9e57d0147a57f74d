//! Removes the terminal escapes from a text, and maps offsets in the result back to the original.

use std::ops::Range;

use whyred_model::line;

/// `StrippedText` holds a text without its terminal escapes, which is how searches see it.
pub(super) struct StrippedText {
    pub(super) text: Vec<u8>,
    /// For each escape: the offset in `text` at which it was removed, and its range in the original.
    cuts: Vec<(usize, Range<usize>)>,
}

impl StrippedText {
    /// Strips the terminal escapes from `original`. Returns `None` if it has none.
    pub(super) fn of(original: &[u8]) -> Option<Self> {
        let mut escapes = line::escapes(original).peekable();
        escapes.peek()?;
        Some(Self::without(original, escapes))
    }

    /// Strips the given ranges, which must be ordered by start. A range that overlaps an earlier one is ignored.
    pub(super) fn without(original: &[u8], escapes: impl IntoIterator<Item = Range<usize>>) -> Self {
        let mut text = Vec::with_capacity(original.len());
        let mut cuts = Vec::new();
        let mut copied = 0;
        for escape in escapes {
            if let Some(plain) = original.get(copied..escape.start) {
                text.extend_from_slice(plain);
                copied = escape.end;
                cuts.push((text.len(), escape));
            }
        }
        text.extend_from_slice(&original[copied..]);
        Self { text, cuts }
    }

    /// Returns true if an escape was removed at this offset of the stripped text.
    pub(super) fn had_escape_at(&self, offset: usize) -> bool {
        self.cuts.binary_search_by_key(&offset, |(cut, _)| *cut).is_ok()
    }

    /// Iterates over the ranges of the escapes in the original.
    pub(super) fn escapes(&self) -> impl Iterator<Item = Range<usize>> {
        self.cuts.iter().map(|(_, escape)| escape.clone())
    }

    /// Maps a range of the stripped text to the ranges of the original that it consists of.
    pub(super) fn original_ranges(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let first = self.cuts.partition_point(|(cut, _)| *cut <= range.start);
        let mut shift = first.checked_sub(1).map_or(0, |last| self.cuts[last].1.end - self.cuts[last].0);
        let mut pieces = Vec::new();
        let mut start = range.start + shift;
        for (cut, escape) in self.cuts[first..].iter().take_while(|(cut, _)| *cut < range.end) {
            pieces.push(start..escape.start);
            start = escape.end;
            shift = escape.end - cut;
        }
        pieces.push(start..range.end + shift);
        pieces
    }
}

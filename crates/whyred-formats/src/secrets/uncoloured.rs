//! A text without its terminal escapes, as searches see it, and the way back to the text's own bytes.

use std::ops::Range;

use whyred_model::line;

pub(super) struct Uncoloured {
    pub(super) text: Vec<u8>,
    /// For each escape: where it was left out of `text`, and where it is in the original.
    cuts: Vec<(usize, Range<usize>)>,
}

impl Uncoloured {
    /// None for a text without escapes.
    pub(super) fn of(original: &[u8]) -> Option<Self> {
        let mut escapes = line::escapes(original).peekable();
        escapes.peek()?;
        Some(Self::without(original, escapes))
    }

    /// `escapes` come in order. One that lies within another is passed over.
    pub(super) fn without(original: &[u8], escapes: impl IntoIterator<Item = Range<usize>>) -> Self {
        let (mut text, mut cuts, mut copied) = (Vec::with_capacity(original.len()), Vec::new(), 0);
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

    pub(super) fn had_escape_at(&self, offset: usize) -> bool {
        self.cuts.binary_search_by_key(&offset, |(cut, _)| *cut).is_ok()
    }

    /// Where the escapes are in the original.
    pub(super) fn escapes(&self) -> impl Iterator<Item = Range<usize>> {
        self.cuts.iter().map(|(_, escape)| escape.clone())
    }

    /// The pieces of the original that this range of `text` was put together from.
    pub(super) fn pieces_of(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let first = self.cuts.partition_point(|(cut, _)| *cut <= range.start);
        let mut shift = first.checked_sub(1).map_or(0, |last| self.cuts[last].1.end - self.cuts[last].0);
        let (mut pieces, mut start) = (Vec::new(), range.start + shift);
        for (cut, escape) in self.cuts[first..].iter().take_while(|(cut, _)| *cut < range.end) {
            pieces.push(start..escape.start);
            (start, shift) = (escape.end, escape.end - cut);
        }
        pieces.push(start..range.end + shift);
        pieces
    }
}

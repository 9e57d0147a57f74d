//! Matches the lines that equal a text once the variable parts of both are masked.

use whyred_model::{Level, fold};

use crate::Prefilter;
use crate::mask::{PLACEHOLDER, mask};

/// Only this many of a text's longest fixed pieces go into its prefilter.
const MAX_PIECES: usize = 8;
/// Masking cannot be interrupted, so a line that is longer than this, and twice as long as the text, is not tried.
const MAX_LINE_BYTES: usize = 4 << 20;

/// The text of a `similar:` term, ready to be compared with lines.
pub(super) struct SimilarText {
    /// The level of a text that starts as `Error: ` or `##[error]` does.
    level: Option<Level>,
    /// The text after its level, masked and case-folded.
    shape: Vec<u8>,
    /// The longest case-folded pieces of the text that are not masked.
    pieces: Vec<Vec<u8>>,
    max_line_bytes: usize,
}

impl SimilarText {
    pub(super) fn new(text: &str) -> Self {
        let (level, rest) = split_marker(text).or_else(|| split_label(text)).unzip();
        let masked = mask(rest.unwrap_or(text));
        let mut pieces = Vec::from_iter(masked.split(PLACEHOLDER).flat_map(str::split_whitespace).map(fold));
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.len()));
        pieces.truncate(MAX_PIECES);
        Self { level, shape: fold(&masked), pieces, max_line_bytes: MAX_LINE_BYTES.max(2 * text.len()) }
    }

    /// Returns a prefilter that requires the fixed pieces of the text.
    pub(super) fn prefilter(&self) -> Prefilter {
        Prefilter::All(self.pieces.iter().cloned().map(Prefilter::Text).collect())
    }

    /// Returns true if the line is similar. `annotated_as` is the level of the annotation that the line comes from.
    ///
    /// GitHub's pages show the marker `##[error]` as `Error: `, so a marked line matches with that label or with none.
    pub(super) fn is_match(&self, line: &str, annotated_as: Option<Level>) -> bool {
        let has_shape = |text: &str| text.len() <= self.max_line_bytes && fold(&mask(text)) == self.shape;
        let (marker, unmarked) = split_marker(line).map_or((annotated_as, line), |(level, rest)| (Some(level), rest));
        let is_labelled_alike =
            || split_label(unmarked).is_some_and(|(level, rest)| Some(level) == self.level && has_shape(rest));
        ((self.level.is_none() || self.level == marker) && has_shape(unmarked)) || is_labelled_alike()
    }
}

/// Splits `##[error]X` into its level and `X`.
fn split_marker(text: &str) -> Option<(Level, &str)> {
    Level::ALL.into_iter().find_map(|level| Some((level, text.trim_start().strip_prefix(level.marker())?)))
}

/// Splits `Error: X` into its level and `X`.
fn split_label(text: &str) -> Option<(Level, &str)> {
    let (first, rest) = text.trim_start().split_once(char::is_whitespace)?;
    Some((super::level_of(first)?, rest))
}

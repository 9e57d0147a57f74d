//! Finds the secrets in whole lines, even where terminal escapes break them up.

use std::ops::Range;

use memchr::{memchr, memrchr};
use whyred_model::line;

use super::custom::CustomPatterns;
use super::irregular_escapes;
use super::prefilter::{self, Candidate};
use super::private_key::{self, OpenKey};
use super::stripped::StrippedText;

/// This byte replaces each byte of a secret.
pub(super) const STAR: u8 = b'*';
/// A longer escape is a control string, such as a hyperlink, which can itself hold a secret.
const LONGEST_COLOUR: usize = 20;

/// `Scanner` scans the lines of one log in order. Its only state is that of a private key, which spans several lines.
#[derive(Clone)]
pub(super) struct Scanner {
    pub(super) custom: CustomPatterns,
    open_key: Option<OpenKey>,
}

impl Scanner {
    pub(super) fn new(custom: CustomPatterns) -> Self {
        Self { custom, open_key: None }
    }

    /// Returns the ranges of the secrets in the next lines, in no particular order. The ranges may overlap.
    ///
    /// Searches drop escapes, and so would find a secret that colours break up. The text is therefore scanned without
    /// them. `is_unfinished` says that the last line may continue, so that the start of a secret at its end counts too.
    pub(super) fn find(&mut self, text: &[u8], is_unfinished: bool) -> Vec<Range<usize>> {
        let stripped = StrippedText::of(text);
        let mut found = match &stripped {
            Some(stripped) => self.find_in_stripped(stripped, is_unfinished),
            None => self.find_in_plain(text, is_unfinished, &|_| false),
        };
        let escapes = || stripped.iter().flat_map(StrippedText::escapes);
        for line in irregular_escapes::affected_lines(text, escapes()) {
            let (stripped_line, swallowed_letters) = irregular_escapes::strip(&text[line.clone()]);
            for piece in self.fresh().find_in_stripped(&stripped_line, is_unfinished) {
                // A star in place of an escape's final letter would make the escape swallow more of the line.
                let start = piece.start + usize::from(swallowed_letters.binary_search(&piece.start).is_ok());
                found.push(line.start + start.min(piece.end)..line.start + piece.end);
            }
        }
        for escape in escapes().filter(|escape| escape.len() > LONGEST_COLOUR) {
            // The escape's first two bytes and its terminator must stay as they are.
            let start = escape.start + 2;
            let content = &text[start..escape.end - 1];
            let content = content.strip_suffix(b"\x1b").unwrap_or(content);
            for secret in self.fresh().find_in_plain(content, false, &|_| false) {
                found.push(start + secret.start..start + secret.end);
            }
        }
        self.adjust_for_joined_lines(text, &mut found);
        found
    }

    /// Returns a scanner with the same patterns and no open key, for a text that is scanned on its own.
    fn fresh(&self) -> Self {
        Self::new(self.custom.clone())
    }

    /// Handles GitLab lines that were joined from pieces. The custom patterns also see each piece as a line, and the
    /// joints are cut out of all ranges: they hold only a time, and masking one would keep the raw log from being
    /// restored.
    fn adjust_for_joined_lines(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        if self.custom.is_empty() && found.is_empty() {
            return;
        }
        let joints = Vec::from_iter(line::joints(text));
        if joints.is_empty() {
            return;
        }
        let mut pieces = text.to_vec();
        line::restore_pieces(&mut pieces);
        self.custom.find(&pieces, found);
        for Range { mut start, end } in std::mem::take(found) {
            let first = joints.partition_point(|joint| joint.end <= start);
            for joint in joints[first..].iter().take_while(|joint| joint.start < end) {
                if start < joint.start {
                    found.push(start..joint.start);
                }
                start = joint.end;
            }
            if start < end {
                found.push(start..end);
            }
        }
    }

    /// Scans a stripped text, and returns ranges in the original text.
    fn find_in_stripped(&mut self, stripped: &StrippedText, is_unfinished: bool) -> Vec<Range<usize>> {
        let found = self.find_in_plain(&stripped.text, is_unfinished, &|offset| stripped.had_escape_at(offset));
        found.into_iter().flat_map(|secret| stripped.original_ranges(secret)).collect()
    }

    /// Scans a text without escapes. `had_escape_at` says where one was removed, since a word can start or end there.
    fn find_in_plain(
        &mut self,
        text: &[u8],
        is_unfinished: bool,
        had_escape_at: &dyn Fn(usize) -> bool,
    ) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        let mut keys_read_to = 0;
        if self.open_key.is_some() {
            keys_read_to = self.read_key(text, 0, is_unfinished, &mut found);
        }
        let mut masked_to = 0;
        for Candidate { range, shapes } in prefilter::find(text) {
            let is_key_lead = shapes.is_empty();
            if is_key_lead && range.start >= keys_read_to {
                let line_start = memrchr(b'\n', &text[..range.start]).map_or(0, |end| end + 1);
                keys_read_to = self.read_key(text, line_start, is_unfinished, &mut found);
            }
            if range.start < masked_to {
                continue;
            }
            let starts_word = || ends_at_word_boundary(&text[..range.start]) || had_escape_at(range.start);
            for shape in shapes.iter().filter(|shape| !shape.starts_word || starts_word()) {
                if let Some(secret) = shape.secret_after(text, range.clone(), is_unfinished, had_escape_at) {
                    masked_to = masked_to.max(secret.end);
                    found.push(secret);
                }
            }
        }
        self.custom.find(text, &mut found);
        found
    }

    /// Scans the line at `start` for key material, and further lines while a key is open. Returns where it stopped.
    fn read_key(&mut self, text: &[u8], mut start: usize, is_unfinished: bool, found: &mut Vec<Range<usize>>) -> usize {
        while start < text.len() {
            let end = memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length + 1);
            for material in private_key::read(&text[start..end], is_unfinished, &mut self.open_key) {
                found.push(start + material.start..start + material.end);
            }
            start = end;
            if self.open_key.is_none() {
                break;
            }
        }
        start
    }
}

/// Returns the ranges of the word that `bytes` start with, around any escapes, and true if the word runs to their end.
pub(super) fn leading_word(bytes: &[u8]) -> (Vec<Range<usize>>, bool) {
    let (stripped, _) = irregular_escapes::strip(irregular_escapes::without_partial_escape(bytes));
    let end = stripped.text.iter().position(|byte| byte.is_ascii_whitespace() || b"\"'<>@\\,;)".contains(byte));
    (stripped.original_ranges(0..end.unwrap_or(stripped.text.len())), end.is_none())
}

/// Returns true if a word can start after `text`. A spelt colour, `\n` and `%3D` end in a letter or a digit, but are
/// not part of the word after them.
fn ends_at_word_boundary(text: &[u8]) -> bool {
    matches!(text, [.., b'0'..=b'9' | b'[', b'm' | b'K'] | [.., b'\\', _] | [.., b'%', _, _])
        || !text.last().is_some_and(u8::is_ascii_alphanumeric)
}

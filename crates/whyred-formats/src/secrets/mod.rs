//! Masks secrets. Each byte of a secret becomes `*`, so lines keep their numbers and streams keep their offsets.

mod custom;
mod interleaved;
mod irregular_escapes;
mod prefilter;
mod private_key;
mod scanner;
mod shapes;
mod stripped;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use whyred_model::{Facts, Record};

use self::custom::CustomPatterns;
use self::interleaved::InterleavedScanner;
use self::scanner::{STAR, Scanner};

/// `Secrets` says what counts as a secret: the built-in shapes, private keys, and the patterns from the config.
#[derive(Clone, Default)]
pub struct Secrets {
    custom: CustomPatterns,
}

/// A masker masks the secrets of one log. It must be given the lines in order, since a secret can span several.
#[derive(Clone)]
pub struct Masker {
    scanner: Scanner,
    interleaved: InterleavedScanner,
}

impl Secrets {
    /// Adds the regexes in `patterns` to the built-in shapes. The group named `secret` is masked, or else the whole
    /// match.
    ///
    /// Fails if a pattern is invalid, or matches the empty text.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        Ok(Self { custom: CustomPatterns::compile(patterns)? })
    }

    /// Builds a masker for a new log.
    pub fn masker(&self) -> Masker {
        Masker { scanner: Scanner::new(self.custom.clone()), interleaved: InterleavedScanner::default() }
    }

    /// Returns `text` with its secrets masked. It is borrowed if it has none.
    pub fn masked<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.masker().lines(text.as_bytes()) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    /// Masks the secrets in `text` in place.
    pub fn mask(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.masked(text) {
            *text = masked;
        }
    }

    /// Masks the secrets in every free-form text of `facts`.
    pub fn mask_facts(&self, facts: &mut Facts) {
        for text in facts.free_texts() {
            self.mask(text);
        }
    }

    /// Masks the secrets in a record's facts and file name. Its log must have been through a [`Masker`] already.
    pub fn mask_record(&self, record: &mut Record) {
        for facts in [&mut record.given, &mut record.api, &mut record.stated, &mut record.inferred] {
            self.mask_facts(facts);
        }
        if let Some(name) = &mut record.file {
            self.mask(name);
        }
    }
}

impl Masker {
    /// Returns the log's next whole lines with their secrets masked.
    pub fn lines<'a>(&mut self, lines: &'a [u8]) -> Cow<'a, [u8]> {
        mask_ranges(lines, &self.find(lines, false))
    }

    /// Masks a line that may still continue, including what only starts like a secret. The masker's state is unchanged.
    ///
    /// Also returns true if the line ends inside a secret.
    pub fn unfinished<'a>(&self, line: &'a [u8]) -> (Cow<'a, [u8]>, bool) {
        let text = irregular_escapes::without_partial_escape(line);
        let found = self.clone().find(text, true);
        let last_end = found.iter().map(|secret| secret.end).max();
        let ends_in_secret = last_end.is_some_and(|end| {
            let (rest, _) = irregular_escapes::strip(&text[end..]);
            rest.text.is_empty()
        });
        (mask_ranges(line, &found), ends_in_secret)
    }

    /// Masks the first word of `bytes`, which is the rest of a secret whose start is no longer known.
    ///
    /// Returns true if the secret may continue beyond these bytes.
    pub fn mask_remainder(bytes: &mut [u8]) -> bool {
        let (ranges, may_continue) = scanner::leading_word(bytes);
        for range in ranges {
            bytes[range].fill(STAR);
        }
        may_continue
    }

    /// Returns true if `stored` can be the masked form of `sent`: the two differ only where `stored` has a `*`.
    pub fn is_masked_form_of(stored: &[u8], sent: &[u8]) -> bool {
        stored.len() == sent.len() && stored.iter().zip(sent).all(|(&stored, &sent)| stored == sent || stored == STAR)
    }

    fn find(&mut self, text: &[u8], is_unfinished: bool) -> Vec<Range<usize>> {
        let mut found = self.scanner.find(text, is_unfinished);
        found.extend(self.interleaved.find(&self.scanner.custom, text));
        found
    }
}

fn mask_ranges<'a>(text: &'a [u8], secrets: &[Range<usize>]) -> Cow<'a, [u8]> {
    let mut masked = Cow::Borrowed(text);
    for secret in secrets {
        masked.to_mut()[secret.clone()].fill(STAR);
    }
    masked
}

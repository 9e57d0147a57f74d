//! Recognises well-known kinds of secret by their shape. `shapes.toml` lists the shapes.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

/// A secret must end within this many bytes of its lead. That bounds the work on a line that is full of leads.
pub(super) const MAX_SECRET_BYTES: usize = 16 << 10;
/// The name of a URL's parameter starts at most this many bytes before its lead.
const LONGEST_NAME: usize = 32;
const DEFAULT_BEGUN: &str = r"[\w.+/=:|~%-]{8,}";

pub(super) static SHAPES: LazyLock<Vec<Shape>> =
    LazyLock::new(|| toml::from_str::<ShapeFile>(include_str!("shapes.toml")).expect("a test reads it").shape);

/// `ShapeFile` holds the content of `shapes.toml`.
#[derive(Deserialize)]
struct ShapeFile {
    shape: Vec<Shape>,
}

/// A shape describes one kind of secret: a literal lead, followed by the ASCII regexes `between`, `secret` and `after`.
///
/// Only `secret` is masked, so the text before it still tells a reader what was there.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(test), expect(dead_code, reason = "the name and the example are for readers and tests"))]
pub(super) struct Shape {
    pub(super) name: String,
    /// The literals, of at least three bytes each, that the shape can start with.
    pub(super) leads: Vec<String>,
    /// The lead must start a word, since it also occurs within longer words and in encoded data.
    #[serde(default)]
    pub(super) starts_word: bool,
    /// The lead must end the name of a parameter in a URL's query.
    #[serde(default)]
    is_parameter: bool,
    #[serde(default)]
    between: String,
    secret: String,
    #[serde(default)]
    after: String,
    /// No letter, digit or `_` may follow the secret, unless an escape stands between them.
    #[serde(default)]
    ends_word: bool,
    /// The secret must look random, since ordinary names have its shape too.
    #[serde(default)]
    is_random: bool,
    /// A regex for ordinary text that has this shape, from the lead's end on.
    unless: Option<String>,
    /// A regex for the start of the secret, which is masked at the end of an unfinished line. The default is any eight
    /// bytes or more of a token.
    begun: Option<String>,
    pub(super) example: String,
    #[serde(skip)]
    compiled: CompiledRegexes,
}

/// `CompiledRegexes` caches a shape's regexes, each of which is compiled when it is first needed.
#[derive(Default)]
struct CompiledRegexes {
    whole: OnceLock<Regex>,
    begun: OnceLock<Regex>,
    unless: OnceLock<Regex>,
}

impl Shape {
    /// Returns the range of the secret that follows the occurrence of a lead at `lead` in `text`, if there is one.
    ///
    /// `is_unfinished` says that the text may continue, so that the start of a secret at its end counts too.
    /// `had_escape_at` says whether an escape was removed at an offset of the text.
    pub(super) fn secret_after(
        &self,
        text: &[u8],
        lead: Range<usize>,
        is_unfinished: bool,
        had_escape_at: &dyn Fn(usize) -> bool,
    ) -> Option<Range<usize>> {
        if self.is_parameter && !ends_in_parameter(&text[..lead.start]) {
            return None;
        }
        let rest = &text[lead.end..text.len().min(lead.end + MAX_SECRET_BYTES)];
        let begun = if is_unfinished { self.find_begun(rest) } else { None };
        let found = begun.or_else(|| self.find_whole(rest, |offset| had_escape_at(lead.end + offset)))?;
        if self.is_ordinary_text(rest) {
            return None;
        }
        Some(lead.end + found.start..lead.end + found.end)
    }

    /// Finds the start of a secret that runs to the end of `rest`, the text after the lead.
    fn find_begun(&self, rest: &[u8]) -> Option<Range<usize>> {
        let regex = self.compiled.begun.get_or_init(|| {
            let begun = self.begun.as_deref().unwrap_or(DEFAULT_BEGUN);
            anchored(&format!(r"(?:{})({begun})\z", self.between))
        });
        first_group(regex, rest)
    }

    /// Finds a complete secret in `rest`, the text after the lead.
    fn find_whole(&self, rest: &[u8], had_escape_at: impl Fn(usize) -> bool) -> Option<Range<usize>> {
        let Self { between, secret, after, .. } = self;
        let regex = self.compiled.whole.get_or_init(|| anchored(&format!("(?:{between})({secret})(?:{after})")));
        let found = first_group(regex, rest)?;
        let word_continues = rest.get(found.end).is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        if self.ends_word && word_continues && !had_escape_at(found.end) {
            return None;
        }
        if self.is_random && !looks_random(&rest[found.clone()]) {
            return None;
        }
        Some(found)
    }

    fn is_ordinary_text(&self, rest: &[u8]) -> bool {
        let Some(pattern) = &self.unless else { return false };
        self.compiled.unless.get_or_init(|| anchored(pattern)).is_match(rest)
    }
}

fn first_group(regex: &Regex, text: &[u8]) -> Option<Range<usize>> {
    // Most leads have no secret after them, and `is_match` says so much faster than `captures`.
    if !regex.is_match(text) {
        return None;
    }
    Some(regex.captures(text)?.get(1)?.range())
}

fn anchored(pattern: &str) -> Regex {
    RegexBuilder::new(&format!(r"\A(?:{pattern})")).unicode(false).build().expect("each shape's example is tested")
}

/// Returns true if `text` ends with `?` or `&`, also as HTML or JSON escape it, and then the start of a name.
fn ends_in_parameter(text: &[u8]) -> bool {
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    let name_length = text.iter().rev().take(LONGEST_NAME).take_while(is_in_name).count();
    let (before, name) = text.split_at(text.len() - name_length);
    matches!(before.last(), Some(b'?' | b'&'))
        || before.ends_with(b"&amp;")
        || (before.ends_with(b"\\") && name.starts_with(b"u0026"))
}

/// Returns true if `text` has a long run of letters and digits that is neither a word nor words in camel case.
fn looks_random(text: &[u8]) -> bool {
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| {
        let capitals = word.iter().filter(|byte| byte.is_ascii_uppercase()).count();
        let is_mixed = word.iter().any(u8::is_ascii_digit) || (capitals * 4 >= word.len() && capitals < word.len());
        let is_long = (word.len() >= 12 && is_mixed) || (word.len() >= 24 && [0, word.len()].contains(&capitals));
        is_long && !reads_like_words(word)
    })
}

/// Returns true for text with many vowels and few changes between lower case, upper case and digits.
fn reads_like_words(word: &[u8]) -> bool {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let runs = word.chunk_by(|one, other| kind(one) == kind(other)).count();
    let vowels = word.iter().filter(|byte| b"aeiou".contains(&byte.to_ascii_lowercase())).count();
    runs * 3 <= word.len() && vowels * 4 >= word.len() && !word.iter().all(u8::is_ascii_hexdigit)
}
